#include <tessera/core/autograd.h>

#include "support/support.h"

namespace tessera::test {
namespace {

/// x + y, whose gradient is handed to both without a copy.
Tensor plus(const Tensor& x, const Tensor& y) {
  const Tensor sum = x.detach().clone();
  store({sum, true}, y);
  record({sum}, {x, y}, {x}, [](Backward& b) {
    b.give(0, b.grad(0));
    b.give(1, b.grad(0));
  });
  return sum;
}

TEST(Autograd, SharedGradientsAreNotAddedToInPlace) {
  const Tensor x = ones({2}).set_requires_grad();
  const Tensor a = x.clone();
  const Tensor b = x.clone();
  const Tensor seed = doubles({1, 10}).to(DType::float32);
  plus(plus(a, b), a).backward(seed);
  EXPECT_TRUE(same(x.grad(), doubles({3, 30})));
  EXPECT_TRUE(same(seed, doubles({1, 10})));
}

TEST(Autograd, LeavesAccumulateUntilZeroed) {
  const Tensor x = ones({}).set_requires_grad();
  EXPECT_FALSE(x.grad().defined());
  plus(x, x).backward();
  x.to(DType::float64).backward();
  EXPECT_EQ(x.grad().item(), 3);
  x.zero_grad();
  EXPECT_FALSE(x.grad().defined());
}

TEST(Autograd, NoGradRecordsNothingAndAllowsWrites) {
  const Tensor x = ones({}).set_requires_grad();
  EXPECT_TRUE(throws([&] { x.fill(2); }, "only under NoGrad"));
  const NoGrad no_grad;
  x.fill(2);
  EXPECT_FALSE(plus(x, x).requires_grad());
}

TEST(Autograd, ChangingASavedTensorThroughAnyViewIsAnError) {
  const Tensor x = ones({}).set_requires_grad();
  const Tensor y = plus(x, x);
  x.detach().fill(2);
  EXPECT_TRUE(throws([&] { y.backward(); }, "changed in place"));
  EXPECT_FALSE(x.grad().defined());
}

TEST(Autograd, BackwardFreesAndSaysSo) {
  const Tensor x = ones({}).set_requires_grad();
  const Tensor y = plus(x, x);
  y.backward();
  EXPECT_TRUE(x.is_sole_owner());
  EXPECT_TRUE(throws([&] { y.backward(); }, "already differentiated"));
}

TEST(Autograd, AHookFiresOnceAfterTheLastUse) {
  const Tensor x = ones({}).set_requires_grad();
  std::vector<double> seen;
  leaf_gradient(x).hook = [&] { seen.push_back(x.grad().item()); };
  plus(plus(x, x), x).backward();
  EXPECT_EQ(seen, std::vector<double>{3});
}

TEST(Autograd, AnUnusedOutputHasAZeroGradient) {
  const Tensor x = ones({}).set_requires_grad();
  const Tensor used = ones({});
  record({used, ones({})}, {x}, {}, [](Backward& b) { b.give(0, b.grad(1)); });
  used.backward();
  EXPECT_EQ(x.grad().item(), 0);
}

TEST(Autograd, LongChainsNeedNoDeepStack) {
  const Tensor x = ones({}).set_requires_grad();
  for (const bool differentiate : {false, true}) {
    Tensor y = x;
    for (int i = 0; i < 100'000; ++i) y = y.clone();
    if (differentiate) y.backward();
  }
  EXPECT_EQ(x.grad().item(), 1);
}

}  // namespace
}  // namespace tessera::test
