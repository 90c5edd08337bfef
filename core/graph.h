#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include <tessera/core/allocator.h>
#include <tessera/core/device.h>

namespace tessera {

struct GraphOptions {
  int eager_runs = 2;   ///< Real runs before the capture, in which plans are chosen and state is allocated.
  bool capture = true;  ///< If false, every run is eager, and still checked.
};

/// Work that is run many times, on a GPU as one CUDA graph.
///
/// A replay repeats the kernels and not the host code. So whatever changes between runs must live in tensors that
/// outlive the graph, and `work` must not read a value on the host or upload one. From the run that would be captured
/// onwards, such an access throws on every device, so that a test on the CPU finds it.
///
/// An operator in `work` may launch its last kernel as late as this thread's next use of a stream or of a tensor's
/// address. So a kernel of your own asks for those when it is launched, and other threads wait for `run` to return.
class Graph {
 public:
  Graph(Device device, std::function<void()> work, GraphOptions options = {});

  /// Does the work once more, on the current stream.
  void run();
  bool captured() const { return executable_ != nullptr; }

 private:
  void run_checked() const;
  void capture();

  Device device_;
  std::function<void()> work_;
  GraphOptions options_;
  int runs_ = 0;
  std::unique_ptr<MemoryPool> pool_;
  std::shared_ptr<void> executable_;
};

/// Throws, naming `action`, if this thread is inside work that a graph must be able to replay.
void require_host_access(std::string_view action);
/// 0 outside such work. Inside, a number that no other pass through it has.
int64_t graph_pass();

}  // namespace tessera
