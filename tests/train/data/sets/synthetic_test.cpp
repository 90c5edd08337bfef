#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "train/data/samples.h"

namespace tessera::test {
namespace {

int distance(const Pixels& a, const Pixels& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(),
                            [](int x, int y) { return std::abs(x - y); });
}

TEST(Synthetic, EvaluationHasTheSamePrototypesAndOtherNoise) {
  DatasetContext context = grey_context(32, 32);
  const DatasetPointer training = open_synthetic({.classes = 20, .samples = 20}, context);
  context.training = false;
  const DatasetPointer evaluation = open_synthetic({.classes = 20, .samples = 40}, context);
  for (int64_t index = 0; index < 40; ++index) {
    const Sample query = sample(*evaluation, index);
    std::vector<int> distances(20);
    for (int64_t known = 0; known < 20; ++known) {
      distances[known] = distance(query.input, sample(*training, known).input);
    }
    const auto nearest = std::ranges::min_element(distances);
    EXPECT_EQ(nearest - distances.begin(), query.label);
    EXPECT_GT(*nearest, 0);
  }
}

TEST(Synthetic, DependsOnTheSeedAndHoldsNothing) {
  const SyntheticOptions huge{.classes = 1'000'000'000, .samples = 100'000'000'000};
  const DatasetPointer set = open_synthetic(huge, {.seed = 1});
  const DatasetPointer other = open_synthetic(huge, {.seed = 2});
  const int64_t last = huge.samples - 1;
  EXPECT_EQ(sample(*set, last).label, huge.classes - 1);
  EXPECT_EQ(sample(*set, last).input, sample(*open_synthetic(huge, {.seed = 1}), last).input);
  EXPECT_NE(sample(*set, last).input, sample(*other, last).input);
  EXPECT_NE(set->fingerprint(), other->fingerprint());
}

}  // namespace
}  // namespace tessera::test
