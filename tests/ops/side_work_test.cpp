// Weights' gradients are computed on a second stream. The sizes keep that stream busy, so a missing wait would show.
#include <tessera/core/graph.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(SideWork);

TEST_P(SideWork, IsDoneBeforeAnythingReadsOrAddsToItsGradient) {
  const int64_t rows = device().is_cuda() ? 1 << 20 : 64;
  const Tensor x = ones({rows, 32}, {.device = device()}).set_requires_grad();
  const Tensor w = zeros({32, 32}, x.options()).set_requires_grad();
  const Tensor seen = zeros_like(w);
  leaf_gradient(w).hook = [&] { store({seen}, w.grad()); };
  Graph step(device(), [&] {
    w.zero_grad();
    x.zero_grad();
    const Tensor first = sum(linear(x, w));
    const Tensor doubled = 2 * w;
    (first + sum(linear(x, doubled)) + sum(doubled) + sum(linear(x, doubled)) + sum(w) + sum(linear(x, w))).backward();
  });
  for (int run = 0; run < 5; ++run) {
    seen.fill(0);
    step.run();
    EXPECT_TRUE(same(seen, full({32, 32}, 6. * static_cast<double>(rows) + 3)));
    EXPECT_TRUE(same(w.grad(), seen));
  }
  leaf_gradient(w).hook = nullptr;
}

TEST_P(SideWork, ForSeveralInputsIsDoneBeforeEachOnesHook) {
  const int64_t rows = device().is_cuda() ? 1 << 20 : 64;
  const Tensor unused = ones({32}, {.device = device()});
  const Tensor first = ones({32, 32}, unused.options()).set_requires_grad();
  const Tensor second = ones({32, 32}, unused.options()).set_requires_grad();
  const Tensor x = ones({rows, 32}, unused.options());
  const Tensor y = zeros({}, unused.options());
  record({y}, {unused, first, second}, {}, [&](Backward& b) {
    b.beside(0, 3, [&](const std::vector<Destination>& to) {
      EXPECT_FALSE(to[0].wanted());
      for (const int input : {1, 2}) multiply_into(to[input], transpose(x), x);
    });
  });
  std::vector<Tensor> seen;
  for (const Tensor* leaf : {&first, &second})
    leaf_gradient(*leaf).hook = [&, leaf] { seen.push_back(leaf->grad().clone()); };
  y.backward();
  ASSERT_EQ(seen.size(), 2);
  for (const Tensor& gradient : seen) EXPECT_TRUE(same(gradient, full({32, 32}, static_cast<double>(rows))));
}

}  // namespace
}  // namespace tessera::test
