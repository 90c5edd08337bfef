#include <tessera/train/loop/input_watch.h>

#include "train/data/stored_sets.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

TEST_F(StoredSet, PreloadingChangesNoInputAndNeedsNoFilesAfterwards) {
  for (const Fit fit : {Fit::stretch, Fit::crop, Fit::pad}) {
    for (const double crop : {1.0, 0.5}) {
      const FolderOptions options{{folder.path() / "set"}, {.crop = crop, .shift = 1, .flip = true, .contrast = 0.5}};
      for (int index = 0; index < 4; ++index) {
        folder.write(text("set/a/{}.jpg", index), to_jpeg(gradient(5 + 9 * index, 23, index % 2 == 0 ? 1 : 3)));
      }
      const DatasetPointer preloaded = open_folder(options, {.data = {.size = {7, 10}, .fit = fit, .preload = true}});
      const DatasetPointer plain = open_folder(options, {.data = {.size = {7, 10}, .fit = fit}});
      std::vector<Pixels> expected(4);
      for (int index = 0; index < 4; ++index) expected[index] = sample(*plain, index).input;
      fs::remove_all(options.path.path);
      for (int index = 0; index < 4; ++index) EXPECT_EQ(sample(*preloaded, index).input, expected[index]);
    }
  }
}

TEST_F(StoredSet, SkippingCountsEachSampleOnceUpToTheLimit) {
  for (const int index : {1, 2, 3}) folder.write(path_of(index), "P5");
  context.data.on_error = OnError::skip;
  context.data.max_skipped = 2;
  context.data.preload = true;
  const DatasetPointer set = open_folder({{folder.path() / "images"}}, context);
  for (const int index : {1, 2, 1, 2}) EXPECT_EQ(sample(*set, index).label, Dataset::no_label);
  EXPECT_EQ(sample(*set, 4).label, 2);
  EXPECT_EQ(set->skipped().size(), 2);
  EXPECT_TRUE(contains(logged, text("Skipping {}: cannot read the image", folder.path() / path_of(2))));
  EXPECT_TRUE(
      throws<InputError>([&] { sample(*set, 3); }, "more than 2 samples cannot be read, which is data.max_skipped"));
}

TEST_F(StoredSet, OnlyALongAndHighWaitIsWarnedOfAndOnlyOnce) {
  WaitWatch watch({});
  watch.note(1, 0.9);
  watch.note(1000, 0.05);
  watch.note(2, 0.5);
  EXPECT_EQ(logged, "");
  watch.note(2, 0.7);
  EXPECT_TRUE(contains(logged, "Training waits for data 60% of the time."));
  EXPECT_TRUE(contains(std::exchange(logged, ""), "Set data.preload=true"));
  watch.note(100, 1);
  EXPECT_EQ(logged, "");
  WaitWatch({}, "recordio").note(100, 1);
  EXPECT_TRUE(contains(logged, "Set data.preload=true"));
  EXPECT_FALSE(contains(logged, "RecordIO"));
}

}  // namespace
}  // namespace tessera::test
