#include <random>

#include <tessera/distributed/shards.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(ShardProperties);

TEST_P(ShardProperties, EachClassOfUpToTwoToThe62HasOneRowOnOneRank) {
  for (int seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    std::mt19937_64 random(seed);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    const int64_t ranks = 1 + below(40);
    const int64_t classes = ranks + below(int64_t{1} << below(63));

    // The ends of each shard and a class in between, with the rows that they must have.
    std::vector<int64_t> labels;
    std::vector<int64_t> rows;
    int64_t next = 0;
    for (int64_t rank = 0; rank < ranks; ++rank) {
      const ClassRange own = class_range(classes, ranks, rank);
      ASSERT_EQ(own.first, next);
      ASSERT_EQ(own.count, (classes - rank + ranks - 1) / ranks);  // as many as dealing them out in turn would give it
      next += own.count;
      for (const int64_t row : {int64_t{0}, below(own.count), own.count - 1}) {
        labels.push_back(own.first + row);
        rows.push_back(row);
      }
    }
    EXPECT_EQ(next, classes);

    const Tensor all = from_values(labels).to(device());
    for (int64_t rank = 0; rank < ranks; ++rank) {
      std::vector<int64_t> expected(labels.size(), -1);
      std::copy_n(rows.begin() + 3 * rank, 3, expected.begin() + 3 * rank);
      EXPECT_EQ(shard_index(all, classes, ranks, rank).to_vector<int64_t>(), expected);
    }
  }
}

}  // namespace
}  // namespace tessera::test
