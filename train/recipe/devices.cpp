#include <tessera/core/host_memory.h>
#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/distributed/job.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/logging/quiet.h>
#include <tessera/train/recipe/devices.h>

namespace tessera {
namespace {

Device choose_device(const RunConfig& config, const CudaSupport& cuda) {
  if (config.device == DeviceChoice::cpu) return Device::cpu();
  if (cuda.devices > 0) return Device::cuda();
  config.device_place.require(config.device == DeviceChoice::automatic, "is cuda, but no GPU is usable: {}",
                              cuda.obstacle);
  if (cuda.too_old || cuda.faulty) log_warning("using the CPU, because the GPU is not usable: {}", cuda.obstacle);
  return Device::cpu();
}

DType choose_dtype(Precision precision, Device device) {
  if (precision == Precision::automatic) return device.is_cuda() ? DType::bfloat16 : DType::float32;
  if (precision == Precision::bf16) return DType::bfloat16;
  return precision == Precision::fp32 ? DType::float32 : DType::float64;
}

/// Most operational keys decide when ranks meet, so they must agree too. Only where a host keeps its data, and how it
/// reads them, is its own affair.
config::Recipe common_keys(const config::Node& resolved) {
  config::Recipe keys = config::all_keys(resolved);
  std::erase_if(keys, [](const auto& entry) { return entry.first.starts_with("data."); });
  keys.merge(config::recipe_of(resolved));
  return keys;
}

Device take_gpu(const DistributedConfig& config, const Group& group) {
  const GpuChoice choice = choose_gpu(group);
  if (choice.crowding.empty()) return choice.device;
  run_collectively(group, [&] {
    require<InputError>(config.share_gpus,
                        "{}. Start one rank per GPU, or set distributed.share_gpus=true, which is slow but right.",
                        choice.crowding);
  });
  let_ranks_share_gpus(group);
  return choice.device;
}

}  // namespace

TensorOptions choose_compute(const RunConfig& config, const CudaSupport& cuda) {
  const Device device = choose_device(config, cuda);
  return {choose_dtype(config.precision, device), device};
}

TensorOptions join_ranks(const RunConfig& config, const Group& group) {
  if (group.rank() != 0) {
    suppress_print();
    suppress_logging();
    suppress_metrics();
  }
  require_agreement(group, "configs", common_keys(config.resolved));
  group.set_timeout(config.distributed.timeout.seconds);
  warn_of_tight_binding(group);
  share_host_memory(group.split_by_host().size());

  TensorOptions compute = run_collectively(group, [&] { return choose_compute(config); });
  require_agreement(group, "hardware", {{"the usable device", compute.device.is_cuda() ? "a GPU" : "the CPU"}});
  if (compute.device.is_cuda()) compute.device = take_gpu(config.distributed, group);
  return compute;
}

}  // namespace tessera
