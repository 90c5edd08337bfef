// Training and `tessera check` on each type of set that users bring.
#include <tessera/core/allocator.h>
#include <tessera/core/philox.h>
#include <tessera/train/cli/check/dry_run.h>
#include <tessera/train/cli/check/samples.h>

#include "train/data/stored_sets.h"
#include "train/files/npy_sample.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using Words = std::vector<std::string>;

class OwnFiles : public StoredSet {
 protected:
  static Words training_on(const std::string& type, const fs::path& path, const Words& more = {}) {
    Words words{"data.train.type=" + type, text("data.train.path={}", path), "data.train.augment.flip=true",
                "data.eval=null", "data.batch_size=8"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }

  Outcome check(Words words) const {
    words.insert(words.begin(), {"check", run.config().string()});
    return run_command(words);
  }

  const fs::path images = folder.path() / "images";
  const SmallRun run;
};

TEST_F(OwnFiles, AFolderAListAndRecordIoGiveTheSameLosses) {
  ASSERT_TRUE(succeeded(run.train(training_on("folder", images))));
  ASSERT_EQ(run.logged("loss").size(), 9);
  std::string named = "Photos\r\n\r\nlabel;path\r\n";
  std::string numbered;
  fs::copy(golden("insightface"), folder.path() / "faces");
  for (int index = 0; index < samples; ++index) {
    named += text("{};\"{}\"\r\n", class_of(index), path_of(index));
    numbered += text("{} {}\n", path_of(index), index / 2);
  }
  for (const Words& words : {training_on("list", folder.write("a.csv", named)),
                             training_on("list", folder.write("a.txt", numbered), {"data.preload=true"}),
                             training_on("recordio", folder.path() / "faces"),
                             training_on("recordio", folder.write("a.rec", read_file(golden("im2rec.rec"))))}) {
    const SmallRun other;
    ASSERT_TRUE(succeeded(other.train(words)));
    EXPECT_EQ(other.logged("loss"), run.logged("loss")) << words[1];
  }
}

TEST_F(OwnFiles, AFolderAndTarShardsGiveTheSameLosses) {
  ASSERT_TRUE(succeeded(run.train(training_on("folder", images))));
  ASSERT_EQ(run.logged("loss").size(), 9);
  fs::copy(golden("webdataset"), folder.path() / "shards");
  for (const char* preload : {"data.preload=false", "data.preload=true"}) {
    const SmallRun other;
    ASSERT_TRUE(succeeded(other.train(training_on("tar", folder.path() / "shards/faces-{0000..0001}.tar", {preload}))));
    EXPECT_EQ(other.logged("loss"), run.logged("loss"));
  }
}

TEST_F(OwnFiles, ADamagedImageEndsTheRunUnlessItIsSkipped) {
  const fs::path damaged = folder.write(path_of(5), "");
  const Words skipping = training_on("folder", images, {"data.on_error=skip"});
  EXPECT_TRUE(failed(run.train(training_on("folder", images)), 2, text("{}: cannot read the image", damaged)));
  const Outcome outcome = run.train(skipping);
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "warning: Skipped 1 of the 24 samples"));

  folder.write(path_of(20), "<html>");
  const Outcome checked = check(training_on("folder", images));
  EXPECT_TRUE(failed(checked, 2, "a set has 2 samples that cannot be used"));
  EXPECT_TRUE(contains(checked.output, text("  {}: cannot read the image: it is empty\n", damaged)));
  EXPECT_TRUE(contains(checked.output, "c10/0.pgm: cannot read the image: it is a web page"));
  EXPECT_TRUE(succeeded(check(skipping)));
  EXPECT_TRUE(failed(check(training_on("folder", images, {"data.on_error=skip", "data.max_skipped=1"})), 2, "raise"));
}

TEST_F(OwnFiles, AQuickCheckSpreadsOverTheWholeSet) {
  for (int index = samples / 2; index < samples; ++index) folder.write(path_of(index), "");
  const SampleFaults faults = find_faults(*open_folder({{images}}, context), 14);
  EXPECT_EQ(faults.tried, 14);
  EXPECT_EQ(faults.count, 7);
}

TEST_F(OwnFiles, CheckPrintsTheCountsAndWritesNothing) {
  const Outcome outcome = check(training_on("recordio", folder.write("a.rec", read_file(golden("im2rec.rec"))),
                                            {"model.type=mlp", "model.widths=10", "model.embedding=4"}));
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.output, "Model: mlp with 694 parameters and 48 in class rows, in float32 on the CPU\n"));
  EXPECT_TRUE(contains(outcome.output, "data.train: 24 samples in 12 classes"));
  EXPECT_FALSE(fs::exists(run.output()));
}

TEST_F(OwnFiles, CheckRefusesWhatTrainingWouldAtAnyNumberOfClasses) {
  const Words huge{"--quick", "data.train.classes=1e9", "data.train.samples=1e9"};
  const auto with = [&](const Words& more) {
    Words words = huge;
    words.insert(words.end(), more.begin(), more.end());
    return check(words);
  };
  const Outcome outcome = with({"data.eval.classes=20000", "eval.metrics=top1"});
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.output, text("{} for class rows", format_bytes(int64_t{1'000'000'000} * 16 * 8))));
  EXPECT_TRUE(failed(with({"data.eval.classes=2e9", "eval.metrics=top1"}), 2, "also has '1000000000'"));
  EXPECT_TRUE(failed(with({"train.accumulate=3"}), 2, "does not divide"));
  EXPECT_TRUE(failed(with({"model.weights=absent.safetensors"}), 2, "absent.safetensors"));
  EXPECT_TRUE(failed(with({"head.margn=1"}), 2, "Did you mean"));
}

TEST_F(OwnFiles, TheMemoryEstimateIsNearThePeakOfARun) {
  release_cached_memory(Device::cpu());  // an earlier test's blocks would serve requests that are a little smaller
  const Words words{"data.size=32", "data.batch_size=64", "data.eval=null", "train.steps=1"};
  const RunConfig config = load_run_config(run.config(), words);
  const auto estimate =
      static_cast<double>(dry_run(config, config.open_training_set(), {}, DType::float32).memory.total());
  const int64_t before = memory_stats(Device::cpu()).in_use;
  reset_peak_memory(Device::cpu());
  ASSERT_TRUE(succeeded(run.train(words)));
  EXPECT_NEAR(estimate / (memory_stats(Device::cpu()).peak - before), 1, 0.1);
}

TESSERA_DEVICE_SUITE(OwnFeatures);

TEST_P(OwnFeatures, AnMlpLearnsThem) {
  const SmallRun run(device());
  std::vector<float> values;
  std::string labels;
  RandomStream random({}, 0);
  for (int row = 0; row < 160; ++row) {
    for (int column = 0; column < 12; ++column) values.push_back(random.uniform() + (column == row % 8 ? 2 : 0));
    labels += text("kind {}\n", row % 8);
  }
  const Outcome outcome = run.train(
      {"data.train.type=features", text("data.train.labels={}", run.scratch().write("y.txt", labels)),
       text("data.train.path={}", run.scratch().write("x.npy", to_npy("'<f4'", "(160, 12)", bytes_of(values)))),
       "data.eval={split: 0.2}", "model.type=mlp", "model.widths=32", "model.embedding=16", "train.epochs=8"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "top1"), 1);
}

}  // namespace
}  // namespace tessera::test
