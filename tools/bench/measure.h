#pragma once

#include <functional>
#include <string>

#include <tessera/core/tensor.h>

namespace tessera::bench {

struct MeasureOptions {
  int repeats = 15;
  int64_t samples = 0;   ///< Per run, for a rate to be printed too.
  int calls = 1;         ///< Calls that share a run, for work that is shorter than the launch of a graph.
  bool on_host = false;  ///< The work reads values on the host, so no graph can replay it.
};

/// The time between runs of `work`, as a training step runs it: replayed as a graph on a GPU.
double median_seconds(Device device, const std::function<void()>& work, const MeasureOptions& options = {});

/// Prints one JSON line with that time, and the most memory that tensors held.
void measure(const std::string& name, Device device, const std::function<void()>& work, MeasureOptions options = {});

/// Times an operator and its gradient for a fixed random cotangent. As with `torch.autograd.grad`, the gradients are
/// computed and then dropped.
void measure_both_passes(const std::string& name, const std::vector<Tensor>& inputs,
                         const std::function<Tensor(const std::vector<Tensor>&)>& compute, MeasureOptions options = {});

/// On rank 0 only.
void print_line(const std::string& json);

}  // namespace tessera::bench
