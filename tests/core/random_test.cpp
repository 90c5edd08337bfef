#include <tessera/core/random.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Random);

TEST(Philox, GivesThePublishedKnownAnswers) {
  const auto words = [](RandomBlock block) { return std::vector(block.words, block.words + 4); };
  EXPECT_EQ(words(philox({}, 0)), (std::vector<uint32_t>{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(words(philox({.seed = 0x299f31d0a4093822, .purpose = 0x03707344, .step = 0x13198a2e}, 0x85a308d3243f6a88)),
            (std::vector<uint32_t>{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST_P(Random, EveryDeviceDrawsTheSameNumbers) {
  manual_seed(3);
  const Tensor uniform = rand({1001});
  const Tensor normal = randn({1001}, {DType::float64});
  manual_seed(3);
  EXPECT_TRUE(same(rand({1001}, {.device = device()}), uniform));
  EXPECT_TRUE(close(randn({1001}, {DType::float64, device()}), normal, 1e-15));
}

TEST_P(Random, NormalValuesHaveTheRightMoments) {
  manual_seed(4);
  double moments[5] = {};
  for (const double x : randn({200'000}, {.device = device()}).to_vector<double>()) {
    double power = 1 / 200'000.;
    for (double& moment : moments) moment += std::exchange(power, power * x);
  }
  EXPECT_NEAR(moments[1], 0, 0.01);
  EXPECT_NEAR(moments[2], 1, 0.015);
  EXPECT_NEAR(moments[4], 3, 0.1);
}

TEST_P(Random, AValueDependsOnItsGlobalIndexAlone) {
  const Tensor whole = empty({21}, {.device = device()});
  const Tensor part = empty({7}, whole.options());
  fill_normal(whole, 2, {.seed = 9});
  fill_normal(part, 2, {.seed = 9}, 7);
  EXPECT_TRUE(same(part, whole.as_strided({7}, {1}, 7)));

  manual_seed(9);
  const Tensor all = rand({21}, whole.options());
  manual_seed(9);
  set_generator_part(2);
  EXPECT_TRUE(same(rand({7}, whole.options()), all.as_strided({7}, {1}, 14)));
  set_generator_part(0);
}

TEST_P(Random, ASavedKeyContinuesTheSequence) {
  manual_seed(6);
  const Tensor first = rand({3}, {.device = device()});
  const RandomKey key = generator_key(device());
  const Tensor second = rand({3}, first.options());
  EXPECT_FALSE(same(second, first));
  seed_generators(key);
  EXPECT_TRUE(same(rand({3}, first.options()), second));
}

}  // namespace
}  // namespace tessera::test
