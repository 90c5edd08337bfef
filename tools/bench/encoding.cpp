#include <tessera/core/random.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/shape/shape.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {

void encoding() {
  const TensorOptions narrow{DType::bfloat16, Device::cuda()};
  constexpr int64_t codes = 32;
  for (const Shape& shape : {Shape{64, 121, 128}, {16, 3600, 512}}) {
    const std::vector inputs{transpose(randn(shape, narrow)), 0.01 * randn({codes, shape[2]}, narrow),
                             -rand({codes}, {.device = narrow.device})};
    measure_both_passes(text("encoding B={} N={} D={} K={}", shape[0], shape[1], shape[2], codes), inputs,
                        [](const auto& in) { return tessera::encoding(in[0], in[1], in[2]); }, {.calls = 5});
  }
}

}  // namespace tessera::bench
