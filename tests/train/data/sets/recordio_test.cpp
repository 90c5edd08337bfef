#include <cmath>
#include <set>

#include <tessera/ops/ops.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/data/sets/split.h>
#include <tessera/train/inference/saved_run.h>

#include "train/data/stored_sets.h"
#include "train/files/npy_sample.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

class RecordIo : public StoredSet {
 protected:
  DatasetPointer open(const fs::path& path) { return open_recordio({{path}}, context); }

  /// A set of these files. Without `index`, there is none.
  DatasetPointer open(const std::string& bytes, const std::string& index) {
    fs::remove(folder.path() / "a.idx");
    if (!index.empty()) folder.write("a.idx", index);
    return open(folder.write("a.rec", bytes));
  }

  static std::string record(float label, uint64_t id, const std::string& image) {
    return bytes_of<uint32_t>({0xCED7230A, static_cast<uint32_t>(24 + image.size()), 0}) + bytes_of<float>({label}) +
           bytes_of<uint64_t>({id, 0}) + image + std::string(-image.size() % 4, '\0');
  }

  /// The pictures, whose labels take these in turn.
  static std::string labelled(const std::vector<float>& labels) {
    std::string bytes;
    for (int number = 0; number < samples; ++number)
      bytes += record(labels[number % labels.size()], number, picture(number));
    return bytes;
  }

  const std::string records = read_file(golden("insightface/train.rec"));
  const std::string index = read_file(golden("insightface/train.idx"));
};

TEST_F(RecordIo, ReadsWhatMxnetWrites) {
  for (const char* name : {"im2rec.rec", "two_labels.rec", "im2rec.idx", "insightface", "insightface/train.rec"}) {
    EXPECT_TRUE(holds_the_pictures(*open(golden(name)))) << name;
  }
  EXPECT_EQ(logged, "");
}

TEST_F(RecordIo, RebuildsAMissingIndexInTheRunFolderAndUsesItAgain) {
  for (const std::string name : {"im2rec", "insightface/train"}) {
    context.run_folder = folder.path() / "runs" / name;
    const DatasetPointer rebuilt = open(read_file(golden(name + ".rec")), "");
    EXPECT_TRUE(holds_the_pictures(*rebuilt));
    EXPECT_EQ(rebuilt->fingerprint(), open_recordio({{golden(name + ".rec")}}, {})->fingerprint());
    EXPECT_EQ(read_file(*fs::directory_iterator(context.run_folder)), read_file(golden(name + ".idx")));
    EXPECT_FALSE(fs::exists(folder.path() / "a.idx"));
    EXPECT_TRUE(contains(std::exchange(logged, ""), "all of a.rec is read"));
    EXPECT_TRUE(holds_the_pictures(*open(folder.path() / "a.rec")));
    EXPECT_EQ(logged, "");
  }
  std::string unnumbered = record(samples + 1, 0, "");
  for (int number = 0; number < samples; ++number) unnumbered += record(std::floor(number / 2.F), 0, picture(number));
  EXPECT_TRUE(holds_the_pictures(*open(unnumbered, "")));
}

TEST_F(RecordIo, FindsTheLastImageWhereTheHeaderHasRoundedItsKey) {
  constexpr int64_t big = 1 << 24;  // from here on a float32 holds only even numbers
  for (const int64_t end : {big + 1, big + 3}) {
    const std::string bytes = record(static_cast<float>(end), 0, "") + record(0, end - 2, picture(0)) +
                              record(1, end - 1, picture(1)) + record(1, end, "") + record(2, end + 1, "");
    EXPECT_EQ(open(bytes, "")->size(), 2) << end;
  }
}

TEST_F(RecordIo, TakesNoEmptyImageForAHeader) {
  const DatasetPointer set = open(record(2, 0, "") + record(0, 1, picture(0)) + record(1, 2, picture(1)), "");
  EXPECT_EQ(set->size(), 3);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 0); }, "record 0 at byte 0: cannot read the image: it is empty"));
}

TEST_F(RecordIo, CountsClassesByTheKeyThenThePropertyThenTheLabels) {
  EXPECT_EQ(open(records, index)->classes(), 12);
  folder.write("property", "20,112,112\r\n");
  EXPECT_EQ(open(records, index)->classes(), 20);
  EXPECT_EQ(open_recordio({{folder.path() / "a.rec"}, 30}, context)->classes(), 30);
  folder.write("property", "11,112,112");
  EXPECT_TRUE(
      throws<InputError>([&] { open(records, index); },
                         "its label is 11, but must be a whole number from 0 to 10. Correct the file 'property'"));
  folder.write("property", "many");
  EXPECT_TRUE(throws<InputError>([&] { open(records, index); }, "property:1: expected 'classes,height,width'"));
}

TEST_F(RecordIo, KeepsTheCountOfClassesUntilTheFileChanges) {
  context.run_folder = folder.path() / "run";
  const uint64_t fingerprint = open(records, index)->fingerprint();
  const fs::path kept = folder.path() / ".tessera/a.rec.labels";
  const fs::file_time_type long_ago = fs::last_write_time(kept) - std::chrono::hours(1);
  fs::last_write_time(kept, long_ago);
  const DatasetPointer again = open(folder.path() / "a.rec");
  EXPECT_TRUE(holds_the_pictures(*again));
  EXPECT_EQ(again->fingerprint(), fingerprint);
  EXPECT_EQ(fs::last_write_time(kept), long_ago);
  EXPECT_EQ(open(labelled({0, 30}), "")->classes(), 31);
}

TEST_F(RecordIo, KnowsWhichClassesHaveNoImage) {
  EXPECT_TRUE(open(records, index)->empty_classes().empty());
  folder.write("property", "9,8,8");
  context.data.on_error = OnError::skip;
  const DatasetPointer set = open(labelled({5, -1, 1, 2}), "");
  EXPECT_EQ(set->empty_classes(), (std::vector<LabelRange>{{0, 1}, {3, 5}, {6, 9}}));
  for (const SplitBy by : {SplitBy::samples, SplitBy::classes}) {
    const DatasetPointer kept = split_dataset(set, {.share = 0.5, .by = by}).kept;
    std::vector<bool> used(kept->classes());
    for (int64_t number = 0; number < kept->size(); ++number) {
      if (kept->label(number) != Dataset::no_label) used[kept->label(number)] = true;
    }
    EXPECT_EQ(kept->empty_classes(), unused_labels(used));
  }
}

TEST_F(RecordIo, PredictOffersOnlyClassesThatHadImages) {
  folder.write("property", "5010,8,8");
  const fs::path path = folder.write("a.rec", labelled({1, 2, 7, 5000}));
  for (const std::string head : {"head.sub_centers=2", "head=fc"}) {
    const SmallRun run;
    const Outcome trained = run.train({"data.train.type=recordio", text("data.train.path={}", path), "data.eval=null",
                                       "data.batch_size=8", "train.epochs=1", head});
    ASSERT_TRUE(succeeded(trained));
    EXPECT_TRUE(contains(trained.log, "5006 of the 5010 classes have no sample"));
    const Outcome predicted = run_command({"predict", run.output(), folder.path() / path_of(0), "--top", "9"});
    EXPECT_EQ(std::ranges::count(predicted.output, '\n'), 1 + 4);
    EXPECT_TRUE(contains(predicted.output, ",5000,"));

    const SavedRun saved(run.output());
    const Tensor embedding = saved.embed({decode(picture(0))}, {.normalize = false});
    const TopK best = saved.classify(embedding, 9);
    const std::vector<int64_t> offered = best.indices.to_vector<int64_t>();
    EXPECT_EQ(std::set(offered.begin(), offered.end()), (std::set<int64_t>{1, 2, 7, 5000}));
    const bool linear = head == "head=fc";
    const Tensor all =
        shard_logits(embedding, saved.class_rows(), {.kind = linear ? HeadKind::fc : HeadKind::arcface, .scale = 1});
    const Tensor logits = gather(all, 1, best.indices);
    EXPECT_TRUE(close(best.values, linear ? softmax(logits) : logits, 1e-5));
  }
}

TEST_F(RecordIo, NamesTheFault) {
  const std::array<std::string, 3> cases[] = {
      {"text", "", "a.rec' is not a RecordIO file"},
      {"version https://git-lfs", "", "a.rec' is a Git LFS pointer, not a RecordIO file"},
      {records.substr(0, 200), "", "a.rec: cannot read the record at byte 116: it is cut short"},
      {records.substr(0, 200), index, "a.idx:3: the offset 236 lies beyond the 200 bytes of the .rec file"},
      {records, "1\t0\nkey\toffset", "a.idx:2: expected a key and an offset, but found 'key?offset'"},
      {records, "1\t4\n2\t8", "its records are not where the .idx says"},
      {bytes_of<uint32_t>({0xCED7230A, 0x1FFFFFFF}), "", "it is said to have 536870911 bytes, but 0 are left"},
      {records, "\n", "has no images"},
      {record(9, 0, "") + record(0, 1, picture(0)), "", "its header counts 8 images, but the keys end at 1"},
      {record(0.5, 7, picture(0)), "", "record 7 at byte 0: its label is 0.5, but must be a whole number"},
      {record(NAN, 7, picture(0)), "", "its label is nan"},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open(fault[0], fault[1]); }, fault[2]));

  std::string damaged = records;
  damaged[116] ^= 1;
  const DatasetPointer set = open(damaged, index);
  EXPECT_EQ(sample(*set, 2).label, 1);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 1); }, "record 2 at byte 116: cannot read the image: no record"));
}

}  // namespace
}  // namespace tessera::test
