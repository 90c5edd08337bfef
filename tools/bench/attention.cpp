#include <tessera/core/random.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/geometric/geometric.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {

void attention() {
  const Device gpu = Device::cuda();
  for (const double shift : {0, -10}) {
    const std::string variant = shift == 0 ? "" : " no early stop";
    const Tensor logits = randn({256, 512, 512}, {.device = gpu}) + shift;
    measure_both_passes("activation 256x512x512 fp32" + variant, {logits},
                        [](const auto& in) { return geometric_attention_activation(in[0]); });

    const std::tuple<int, int, DType> cases[] = {
        {32, 512, DType::bfloat16}, {2, 4096, DType::bfloat16}, {4, 1500, DType::float32}};
    for (const auto& [batch, length, dtype] : cases) {
      const Shape shape{batch, 8, length, 64};
      const auto draw = [&, options = TensorOptions{dtype, gpu}] { return randn(shape, options); };
      const Tensor bias = shift == 0 ? Tensor{} : full({batch, 8, length}, shift, {.device = gpu});
      measure_both_passes(
          text("attention B={} H=8 N={} d=64{}{}", batch, length, dtype == DType::float32 ? " fp32" : "", variant),
          {draw(), draw(), draw()},
          [&](const auto& in) { return geometric_attention(in[0], in[1], in[2], {.back = bias, .front = bias}); });
    }
  }
}

}  // namespace tessera::bench
