// Data sets as they are published, through the commands.
#include <tessera/train/data/image/codec.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// Leaves config.yaml as release 0.1.0 wrote it, which passed over GIF, TIFF and AVIF files.
void forget_all_formats(const fs::path& output, const TemporaryFolder& scratch) {
  std::string config = read_file(output / "config.yaml");
  const size_t line = config.find("  all_formats:");
  config.erase(line, config.find('\n', line) + 1 - line);
  scratch.write(fs::relative(output / "config.yaml", scratch.path()), config);
}

TEST(PublishedData, ARunKeepsTheFormatsThatItBeganWith) {
  const SmallRun run;
  const Words data{"data.train=" + run.write_images("set", {"a", "b", "c"}), "data.batch_size=4", "data.eval=null",
                   "data.eval.split=0.25"};
  ASSERT_TRUE(succeeded(run.train(data + Words{"train.stop_at=2"})));
  run.scratch().write("set/a/more.gif", "GIF89a");
  EXPECT_TRUE(failed(run.train(data), 2, "on other data"));

  forget_all_formats(run.output(), run.scratch());
  EXPECT_TRUE(succeeded(run.eval()));
  EXPECT_TRUE(succeeded(run.train(data + Words{"train.stop_at=4"})));
  EXPECT_TRUE(contains(run.train(data).log, "Skipping 1 GIF, TIFF or AVIF files"));
  EXPECT_EQ(run.saved_steps().back(), 12);
}

TEST(PublishedData, ClassesAboveTheirImagesMeetAListOfTheirNames) {
  const SmallRun run;
  const std::string training = run.write_images("set", {"a/images", "b/images", "c/images"});
  std::string rows = "path,label,split\n";
  for (const fs::path& file : fs::recursive_directory_iterator(run.scratch().path() / "set")) {
    if (!is_image_file(file)) continue;
    const std::string label = file.parent_path().parent_path().filename();
    rows += text("{0},{1},val\n{0},-1,val\n{0},other,test\n", file, label);
  }
  const std::string list = run.scratch().write("val.csv", rows);
  ASSERT_TRUE(succeeded(
      run.train({"data.train=" + training, "data.batch_size=4", "eval.metrics=top1",
                 text("data.eval={{type: list, path: {}, select: {{split: val}}, ignore_labels: [-1]}}", list)})));
  const Outcome again = run.eval();  // from config.yaml
  EXPECT_TRUE(contains(again.log, "24 of its 72 rows are used"));
  EXPECT_EQ(json_number(again.output, "top1"), run.logged("top1", Split::eval).back());
}

}  // namespace
}  // namespace tessera::test
