#include <tessera/nn/optimizer.h>
#include <tessera/nn/router.h>
#include <tessera/ops/ops.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {

void router() {
  const TensorOptions compute{DType::bfloat16, Device::cuda()};
  const auto integers = [&](const Shape& shape, double count) {
    return (rand(shape, {DType::float64, compute.device}) * count).to(DType::int64);
  };
  nn::Sequential network;
  network.add<nn::RouterNetwork>(nn::RouterNetworkOptions{.layer = {.normalize = true}, .vocabulary = 21});
  network.add<nn::Linear>(256, 8, nn::LinearOptions{.copy = nn::ComputeCopy::none});
  network.to(compute);
  nn::AdamW optimizer(network, {.lr = 1.5e-4});
  optimizer.set_clip_norm(5);
  const Tensor tokens = integers({512, 8}, 20) + 1;  // none is padding
  const Tensor labels = integers({512}, 8);
  measure("router step", compute.device, [&] {
    cross_entropy(network(tokens), labels).backward();
    optimizer.step();
    optimizer.zero_grad();
  });
  require(optimizer.failed_step().item() == 0, "the benchmark's loss or gradient is not finite");
}

}  // namespace tessera::bench
