#include <tessera/core/log.h>
#include <tessera/train/compute.h>

namespace tessera {
namespace {

Device choose_device(const RunConfig& config, const CudaSupport& cuda) {
  if (config.device == DeviceChoice::cpu) return Device::cpu();
  if (cuda.devices > 0) return Device::cuda();
  config.device_place.require(config.device == DeviceChoice::automatic, "is cuda, but no GPU is usable: {}",
                              cuda.obstacle);
  if (cuda.too_old) log_warning("using the CPU, because the GPU is not usable: {}", cuda.obstacle);
  return Device::cpu();
}

DType choose_dtype(Precision precision, Device device) {
  if (precision == Precision::automatic) return device.is_cuda() ? DType::bfloat16 : DType::float32;
  if (precision == Precision::bf16) return DType::bfloat16;
  return precision == Precision::fp32 ? DType::float32 : DType::float64;
}

}  // namespace

TensorOptions choose_compute(const RunConfig& config, const CudaSupport& cuda) {
  const Device device = choose_device(config, cuda);
  return {choose_dtype(config.precision, device), device};
}

}  // namespace tessera
