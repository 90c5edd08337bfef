#include <tessera/distributed/shards.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TEST(ClassRange, ShardsAreConsecutiveAndBalanced) {
  for (int64_t ranks = 1; ranks <= 9; ++ranks) {
    for (int64_t classes = ranks; classes <= 30; ++classes) {
      int64_t next = 0;
      for (int64_t rank = 0; rank < ranks; ++rank) {
        const ClassRange range = class_range(classes, ranks, rank);
        EXPECT_EQ(range.first, next);
        EXPECT_TRUE(range.count == classes / ranks || range.count == classes / ranks + 1);
        next += range.count;
      }
      EXPECT_EQ(next, classes);
    }
  }
}

TESSERA_DEVICE_SUITE(ShardIndex);

TEST_P(ShardIndex, GivesTheRowOrIgnores) {
  const Tensor labels = from_values<int64_t>({0, 2, 3, 4, 5, 8, -7}).to(device());
  EXPECT_EQ(shard_index(labels, 9, 4, 1, -7).to_vector<int64_t>(), (std::vector<int64_t>{-7, -7, 0, 1, -7, -7, -7}));
  EXPECT_TRUE(throws([&] { shard_index(labels, 9, 4, 1).to_vector<int64_t>(); }, "the label -7 is neither"));
}

TEST(ClassRange, FewerClassesThanRanksIsAnError) {
  EXPECT_TRUE(throws([] { class_range(3, 4, 0); }, "3 classes cannot be split over 4 ranks"));
}

}  // namespace
}  // namespace tessera::test
