#pragma once

#include <tessera/core/tensor.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// The device and type that the config's `device` and `precision` come to on a machine with `cuda`.
TensorOptions choose_compute(const RunConfig& config, const CudaSupport& cuda = cuda_support());

}  // namespace tessera
