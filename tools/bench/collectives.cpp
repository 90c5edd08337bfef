// `collectives`: each of the world's collectives is checked against what it must give, and then timed.
#include <tessera/core/log.h>
#include <tessera/distributed/job.h>
#include <tessera/ops/ops.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

Device choose_device(const Group& world) {
  if (world.all_reduce(full({}, cuda_available() ? 1 : 0), ReduceOp::min).item() == 0) return Device::cpu();
  const GpuChoice choice = choose_gpu(world);
  if (!choice.crowding.empty()) {
    if (world.rank() == 0) log_warning("{}, so they share, and these times say nothing of real speed", choice.crowding);
    let_ranks_share_gpus(world);
  }
  return choice.device;
}

}  // namespace

void collectives() {
  const Group world = Group::world();
  const Device device = choose_device(world);
  const double ranks = world.size();
  const double rank = world.rank();
  for (const int64_t values : {1 << 8, 1 << 21}) {
    // Row r holds r + 1 times a pattern, in numbers so small that every sum is exact.
    const Tensor pattern =
        (arange(values, device).to(DType::float32) * (100. / values)).to(DType::int64).to(DType::float32);
    const Tensor rows = unsqueeze(arange(world.size(), device).to(DType::float32) + 1, 1) * pattern;
    const Tensor own = rows * (rank + 1);
    const Tensor own_row = slice(rows, 0, world.rank(), world.rank() + 1);
    const double triangle = ranks * (ranks + 1) / 2;
    const auto run = [&](std::string_view name, const Tensor& expected, const std::function<Tensor()>& collective) {
      require(min(collective() == expected).item<bool>(), "{} gave a wrong result on rank {}", name, world.rank());
      measure(text("{} {} on {} ranks, {}", name, format_bytes(rows.nbytes()), world.size(),
                   device.is_cuda() ? "GPU" : "CPU"),
              device, collective);
    };
    run("all_reduce", rows * triangle, [&] { return world.all_reduce(own); });
    run("broadcast", rows * ranks, [&] { return world.broadcast(own, world.size() - 1); });
    run("all_gather", rows, [&] { return world.all_gather(own_row); });
    run("reduce_scatter", own_row * triangle, [&] { return world.reduce_scatter(own); });
  }
}

}  // namespace tessera::bench
