#include <random>

#include <tessera/distributed/shards.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/checkpoint/checkpoint.h>

#include "support/support.h"

namespace tessera::test {
namespace {

Tensor rows_of(const Tensor& all, ClassRange range) { return slice(all, 0, range.first, range.first + range.count); }

TEST(ShardProperties, RowsThatAnyRanksSavedAreReadByAnyOthers) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    std::mt19937 random(seed);
    const auto up_to = [&](int64_t most) { return 1 + static_cast<int64_t>(random() % most); };
    const int64_t writers = up_to(8);
    const int64_t readers = up_to(8);
    const int64_t classes = std::max(writers, readers) + up_to(40) - 1;
    const Tensor all = reshape(arange(3 * classes), {classes, 3});

    const TemporaryFolder folder;
    Manifest manifest;
    for (int64_t rank = 0; rank < writers; ++rank) {
      const ClassRange own = class_range(classes, writers, rank);
      const std::string name = text("shard-{}.safetensors", rank);
      save_safetensors(folder.path() / name, {{"rows", rows_of(all, own)}});
      const std::string bytes = read_file(folder.path() / name);
      manifest.files.push_back({name, std::ssize(bytes), extend_crc32(0, bytes), own.first, own.first + own.count});
    }
    folder.write("manifest.json", to_json(manifest));

    const Checkpoint checkpoint(folder.path());
    for (int64_t rank = 0; rank < readers; ++rank) {
      const ClassRange own = class_range(classes, readers, rank);
      const Tensor rows = full({own.count, 3}, -1, all.options());
      checkpoint.read_class_rows("rows", own.first, rows);
      EXPECT_TRUE(same(rows, rows_of(all, own)));
    }
  }
}

}  // namespace
}  // namespace tessera::test
