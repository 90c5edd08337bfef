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

TEST(ClassRange, FewerClassesThanRanksIsAnError) {
  EXPECT_TRUE(throws([] { class_range(3, 4, 0); }, "3 classes cannot be split over 4 ranks"));
}

}  // namespace
}  // namespace tessera::test
