#include <atomic>

#include <unistd.h>

#include <tessera/core/device.h>
#include <tessera/core/driver.h>
#include <tessera/core/error.h>

namespace tessera {
namespace {

std::atomic<bool> deterministic_kernels = true;

}  // namespace

Device Device::cuda(int index) {
  require(index >= 0, "Device::cuda: the index is {}, but cannot be negative", index);
  Device device;
  device.index_ = index;
  return device;
}

std::string to_string(Device device) { return device.is_cuda() ? text("cuda:{}", device.index()) : "cpu"; }

std::string device_name(Device device) { return device.is_cuda() ? driver(device).name() : "CPU"; }

bool host_has_gpu() { return access("/dev/nvidiactl", F_OK) == 0; }

const CudaSupport& cuda_support() {
#if TESSERA_WITH_CUDA
  static const CudaSupport support = probe_cuda();
#else
  static const CudaSupport support{.obstacle = "Tessera was built without CUDA", .faulty = host_has_gpu()};
#endif
  return support;
}

bool deterministic() { return deterministic_kernels; }
void set_deterministic(bool on) { deterministic_kernels = on; }

Driver& driver(Device device) {
  const CudaSupport& support = cuda_support();
  require(support.devices > 0, "cannot use {}: {}", device, support.obstacle);
  require(device.index() < support.devices, "cannot use {}: the last GPU is cuda:{}", device, support.devices - 1);
#if TESSERA_WITH_CUDA
  return select_cuda_device(device.index());
#else
  __builtin_unreachable();
#endif
}

}  // namespace tessera
