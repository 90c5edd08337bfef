#pragma once

#include <array>
#include <functional>
#include <string>

#include <tessera/core/device.h>
#include <tessera/core/dtype.h>

namespace tessera::kernel {

/// Which of a convolution's three tensors is computed from the other two.
enum class ConvPass { output, input_gradient, filter_gradient };

/// One pass over channels-last tensors, none of them empty. Pairs are (height, width).
struct Convolution {
  using Pair = std::array<int64_t, 2>;

  ConvPass pass;
  DType dtype;
  int64_t images;
  int64_t channels;
  int64_t filters;
  Pair input;
  Pair window;
  Pair output;
  Pair stride;
  Pair padding;
  Pair dilation;

  void* x;
  void* w;
  void* y;

  int64_t groups = 1;  ///< `channels` and `filters` count those of all groups.
};

void convolve_on_cpu(const Convolution& conv);
void convolve_groups_on_cpu(const Convolution& conv);
void convolve_on_cuda(Device device, const Convolution& conv);

/// Our own kernel for a pass, which does more than cuDNN's.
struct Rival {
  std::string extras;    ///< Names what more it does.
  int passes_saved = 0;  ///< Over the result's memory, which those would otherwise take.
  std::function<void(const Convolution&)> run;
  std::function<void(const Convolution&)> against;  ///< What it must beat, if that is not cuDNN.
};

/// Whether that is the faster. Like cuDNN's engine, the choice is timed once and then recorded. The timed runs
/// write to a spare result.
bool prefers_rival(Device device, const Convolution& conv, const Rival& rival);

}  // namespace tessera::kernel
