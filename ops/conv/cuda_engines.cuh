// The engines that cuDNN offers for a convolution.
#pragma once

#include <string>

#include <tessera/ops/conv/cudnn.cuh>
#include <tessera/ops/conv/kernels.h>

namespace tessera::kernel {

std::string problem_name(const Convolution& conv);

/// An engine that is ready for one problem.
struct Plan {
  std::string engine;  ///< Its number and its settings.
  cudnn::Descriptor descriptor;
  int64_t workspace;

  /// On the handle's stream, which is the device's current one.
  void run(cudnnHandle_t handle, Device device, const Convolution& conv) const;
};

/// From one to `most` plans that keep our promises on precision and repeatability, in the order of cuDNN's heuristics.
/// The engine named `preferred` comes first, if it is offered.
std::vector<Plan> make_plans(cudnnHandle_t handle, const Convolution& conv, const std::string& preferred, size_t most);

}  // namespace tessera::kernel
