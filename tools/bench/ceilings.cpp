#include <tessera/core/stream.h>
#include <tessera/ops/ops.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {

void ceilings() {
  const Device device = Device::cuda();
  const Tensor source = randn({1 << 29}, {.device = device});
  const Tensor target = empty_like(source);
  measure("copy 2 GiB", device, [&] { copy_async(target, source); });
  const Tensor a = randn({8192, 8192}, {DType::bfloat16, device});
  const Tensor b = randn({8192, 8192}, a.options());
  measure("bf16 matmul 8192", device, [&] { matmul(a, b); });
}

}  // namespace tessera::bench
