#pragma once

#include <cuda_runtime_api.h>

#include <tessera/core/device.h>

namespace tessera::cuda {

/// Throws an error that names `call` unless `status` is success.
void check(cudaError_t status, const char* call);

/// Makes `device` current and returns this thread's stream on it.
cudaStream_t stream_on(Device device);

/// Whether the code of `kernel` that this device runs was compiled for cards whose kernels can overlap their launches.
bool can_start_early(Device device, const void* kernel);

}  // namespace tessera::cuda
