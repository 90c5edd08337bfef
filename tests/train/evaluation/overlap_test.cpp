#include <tessera/train/evaluation/overlap.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// What `train` and `check` both warn of first, or nothing.
std::string warning_for(const SmallRun& run, const Words& sets) {
  const auto first_warning = [&](const char* command) {
    fs::remove_all(run.output());
    const Outcome outcome = run_command(Words{command, run.config(), "train.steps=1", "data.batch_size=4"} + sets);
    EXPECT_TRUE(succeeded(outcome));
    const size_t start = outcome.log.find("warning: ");
    return start == std::string::npos ? "" : outcome.log.substr(start, outcome.log.find('\n', start) - start);
  };
  std::string warning = first_warning("train");
  EXPECT_EQ(first_warning("check"), warning);
  return warning;
}

TEST(Overlap, RepeatedRowsOnBothSidesOfASplitAreWarnedOf) {
  const SmallRun run;
  run.write_images("images", {"a", "b"});
  std::string rows;
  for (int image = 0; image < 16; ++image) rows += text("images/{0}/{1}.pgm,{0}\n", image < 8 ? 'a' : 'b', image % 8);
  const auto split_of = [&](const std::string& list) {
    return Words{text("data.train={{type: list, path: {}}}", run.scratch().write("list.csv", list)),
                 "data.eval={split: 0.125}"};
  };
  EXPECT_EQ(warning_for(run, split_of(rows)), "");
  EXPECT_TRUE(contains(warning_for(run, split_of(rows + rows + rows + rows + rows)),
                       "10 of the 10 samples of data.eval are also in data.train"));
}

TEST(Overlap, LinksAreTheSameFileButCopiesAreNot) {
  const SmallRun run;
  const fs::path& root = run.scratch().path();
  const std::string test = run.write_images("test", {"a", "b"});
  const Words sets{"data.train=" + run.write_images("train", {"a", "b"}), "data.eval=" + test};
  EXPECT_EQ(warning_for(run, sets), "");
  EXPECT_TRUE(contains(warning_for(run, sets + Words{"data.eval.gallery=" + test}),
                       "16 samples of data.eval are also in its gallery"));
  fs::create_symlink(root / "train/a/1.pgm", root / "test/a/soft.pgm");
  fs::create_hard_link(root / "train/b/2.pgm", root / "test/b/hard.pgm");
  EXPECT_TRUE(
      contains(warning_for(run, sets),
               text("2 of the 18 samples of data.eval are also in data.train, such as '{}/test/a/soft.pgm'", root)));
}

/// Consecutive records of one file.
class Records : public Dataset {
 public:
  Records(std::string file, int64_t first, int64_t count) : file_(std::move(file)), first_(first), count_(count) {}

  std::string source() const override { return file_; }
  int64_t size() const override { return count_; }
  SampleLayout layout() const override { return {}; }
  int64_t classes() const override { return 1; }
  uint64_t fingerprint() const override { return 0; }
  int64_t read(int64_t, RandomStream&, std::span<uint8_t>) const override { return 0; }
  SampleOrigin origin(int64_t index) const override { return {file_, first_ + index}; }

 private:
  std::string file_;
  int64_t first_;
  int64_t count_;
};

TEST(Overlap, ALargeSetIsSearchedByNameUnlessThoroughly) {
  const TemporaryFolder folder;
  const Records large(folder.write("one/set/train.rec", ""), 0, 100'002);
  fs::create_directory_symlink("one", folder.path() / "two");
  fs::create_symlink(large.source(), folder.path() / "other.rec");
  const std::vector<int64_t> first_two{0, 1};
  EXPECT_EQ(shared_samples(Records(folder.path() / "two/set/train.rec", 100'000, 5), large, Effort::quick), first_two);
  const Records renamed(folder.path() / "other.rec", 100'000, 5);
  EXPECT_TRUE(shared_samples(renamed, large, Effort::quick).empty());
  EXPECT_EQ(shared_samples(renamed, large, Effort::thorough), first_two);
}

}  // namespace
}  // namespace tessera::test
