#include <fstream>

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/run/folder.h>

#include "train/small_run.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using test::contains;
using test::failed;
using test::read_file;
using test::SmallRun;
using test::succeeded;
using Steps = std::vector<int64_t>;

void replace_in_file(const fs::path& path, const std::string& from, const std::string& to) {
  std::string bytes = read_file(path);
  std::ofstream(path, std::ios::binary) << bytes.replace(bytes.find(from), from.size(), to);
}

void flip_last_bit(const fs::path& path) {
  std::string bytes = read_file(path);
  bytes.back() ^= 1;
  std::ofstream(path, std::ios::binary) << bytes;
}

TEST(RunFolder, HoldsTheLogAndAConfigThatResumes) {
  const SmallRun run;
  const test::Outcome stopped = run.train({"train.stop_at=3", "optimizer.lr=0.02"});
  ASSERT_TRUE(succeeded(stopped));
  EXPECT_TRUE(contains(stopped.log, "step 2/12"));
  EXPECT_TRUE(contains(stopped.log, "Stopped at step 3 of 12"));
  EXPECT_TRUE(contains(read_file(run.output() / "config.yaml"), "lr: 0.02\n"));

  ASSERT_TRUE(succeeded(test::run_command({"train", run.output() / "config.yaml", "train.stop_at=null"})));
  const std::string log = read_file(run.output() / "train.log");
  for (const char* part : {"step 2/12", "Resuming from step 3", "step 12/12"}) EXPECT_TRUE(contains(log, part));
}

TEST(RunFolder, AFinishedRunOnlyEvaluatesAgain) {
  const SmallRun run;
  const test::Outcome first = run.train();
  const std::string metrics = read_file(run.output() / "metrics.jsonl");
  const test::Outcome again = run.train();
  ASSERT_TRUE(succeeded(again));
  EXPECT_EQ(again.output, first.output);
  EXPECT_EQ(read_file(run.output() / "metrics.jsonl"), metrics);
}

TEST(RunFolder, RefusesAChangedRecipeByName) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=2"})));
  const std::string config = read_file(run.output() / "config.yaml");
  EXPECT_TRUE(failed(run.train({"optimizer.lr=0.2"}), 2, "optimizer.lr was 0.05 and is now 0.2. Undo that to resume"));
  EXPECT_TRUE(failed(run.train({"head=fc"}), 2, "head.type was arcface and is now fc"));
  EXPECT_TRUE(failed(run.train({"train.steps=5"}), 2, "train.steps was null and is now 5"));
  EXPECT_EQ(read_file(run.output() / "config.yaml"), config);
  EXPECT_TRUE(succeeded(run.train({"data.workers=1", "train.log_every=1h", "data.eval.samples=9"})));
}

TEST(RunFolder, AdmitsOneRunAtATime) {
  const SmallRun run;
  {
    const RunFolder holder({run.output()});
    EXPECT_TRUE(failed(run.train(), 2, "output: another run is writing to"));
  }
  EXPECT_TRUE(succeeded(run.train()));
}

TEST(RunFolder, LeavesOtherPeoplesFilesAlone) {
  const SmallRun run;
  const fs::path config = run.scratch().write("run/config.yaml", "mine: true");
  EXPECT_TRUE(failed(run.train(), 2, "a run would overwrite"));
  EXPECT_EQ(read_file(config), "mine: true");
  EXPECT_TRUE(failed(run.train({text("output={}/below", config)}), 2, "cannot create the folder"));

  fs::remove(config);
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=2"})));
  const fs::path notes = run.scratch().write(run.checkpoint(2) / "notes.txt", "keep");
  const fs::path copy = run.scratch().write("run/checkpoints/step-2-copy/model.safetensors", "keep");
  ASSERT_TRUE(succeeded(run.train({"train.keep_checkpoints=1"})));
  EXPECT_FALSE(fs::exists(run.checkpoint(2) / "model.safetensors"));
  EXPECT_EQ(read_file(notes), "keep");
  EXPECT_EQ(read_file(copy), "keep");
}

TEST(Checkpoints, OnlyTheLastFewAreKept) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.checkpoint_every=2"})));
  EXPECT_EQ(run.saved_steps(), (Steps{8, 10, 12}));
}

TEST(Checkpoints, ClassRowsHaveAFileOfTheirOwn) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=1"})));
  const TensorMap shard = load_safetensors(run.checkpoint(1) / "shard-0.safetensors");
  ASSERT_EQ(shard.size(), 2);
  EXPECT_EQ(shard.at("head.weight").shape(), (Shape{6, 16}));
  EXPECT_EQ(shard.at("head.weight.momentum").shape(), (Shape{6, 16}));
  const Checkpoint checkpoint(run.checkpoint(1));
  EXPECT_EQ(checkpoint.manifest().files.at(2).end_class, 6);
  EXPECT_EQ(checkpoint.manifest().data.samples, 70);
}

TEST(Checkpoints, ADamagedOneFallsBackToTheOneBefore) {
  const SmallRun unbroken;
  ASSERT_TRUE(succeeded(unbroken.train()));
  const std::function<void(const fs::path&)> damages[] = {
      [](const fs::path& folder) { flip_last_bit(folder / "shard-0.safetensors"); },
      [](const fs::path& folder) { fs::resize_file(folder / "model.safetensors", 100); },
      [](const fs::path& folder) { fs::remove(folder / "optimizer.safetensors"); },
      [](const fs::path& folder) { fs::remove(folder / "manifest.json"); },
      [](const fs::path& folder) { fs::resize_file(folder / "manifest.json", 50); },
      [](const fs::path& folder) { replace_in_file(folder / "manifest.json", "\"samples\": 70", "\"samples\": 71"); },
  };
  for (const auto& damage : damages) {
    const SmallRun run;
    ASSERT_TRUE(succeeded(run.train({"train.checkpoint_every=3", "train.stop_at=6"})));
    damage(run.checkpoint(6));
    std::ofstream(run.output() / "metrics.jsonl", std::ios::app) << R"({"step":7,"spl)";

    const test::Outcome outcome = run.train({"train.checkpoint_every=3"});
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_TRUE(contains(outcome.log, text("warning: {}", run.checkpoint(6))));
    EXPECT_TRUE(contains(outcome.log, "Resuming from step 3"));
    EXPECT_TRUE(fs::exists(run.output() / "checkpoints/step-6.damaged"));
    EXPECT_EQ(run.logged("loss"), unbroken.logged("loss"));
    EXPECT_TRUE(run.saved_tensors(12) == unbroken.saved_tensors(12));
  }
}

TEST(Checkpoints, ARunWithOnlyDamagedOnesDoesNotStartOver) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=2"})));
  flip_last_bit(run.checkpoint(2) / "model.safetensors");
  EXPECT_TRUE(failed(run.train(), 2, "model.safetensors: it does not match its checksum. No sound checkpoint is left"));
  EXPECT_EQ(run.saved_steps(), Steps{2});
}

TEST(Checkpoints, ANewerFormatIsRefusedByName) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.checkpoint_every=1", "train.stop_at=2"})));
  replace_in_file(run.checkpoint(2) / "manifest.json", "\"format\": 1", "\"format\": 2");
  EXPECT_TRUE(failed(run.train(), 2, "has format 2, but this release reads up to format 1"));
}

TEST(Checkpoints, WhatAKilledSaveLeftIsIgnored) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=2"})));
  run.scratch().write("run/checkpoints/step-12.partial/shard-1.safetensors", "half");
  ASSERT_TRUE(succeeded(run.train()));
  EXPECT_FALSE(fs::exists(run.output() / "checkpoints/step-12.partial"));
  EXPECT_FALSE(fs::exists(run.checkpoint(12) / "shard-1.safetensors"));
}

/// Classes with awkward names.
class Named : public Dataset {
 public:
  std::string source() const override { return "names"; }
  int64_t size() const override { return 5; }
  SampleLayout layout() const override { return {{3, 2}, DType::float32}; }
  int64_t classes() const override { return std::ssize(names); }
  std::string class_name(int64_t label) const override { return names.at(label); }
  uint64_t fingerprint() const override { return 0xFEDCBA9876543210; }
  int64_t read(int64_t, RandomStream&, std::span<uint8_t>) const override { return 0; }

  std::vector<std::string> names{"two\nlines", "back\\n", "", "Latin-1 \xE9"};
};

TEST(Checkpoints, KeepAllThatTheManifestIsGiven) {
  const test::TemporaryFolder folder;
  const CheckpointStore store(folder.path());
  const Manifest manifest{
      .step = 7, .recipe = {{"a.b", "[1, 2]"}}, .generator = {~uint64_t{0}, 2, 3}, .conv_plans = {{"3x3", "engine 5"}}};
  const Named named;
  store.save(manifest, {}, named);

  const Checkpoint checkpoint = store.open(7);
  EXPECT_EQ(checkpoint.manifest().recipe, manifest.recipe);
  EXPECT_EQ(checkpoint.manifest().conv_plans, manifest.conv_plans);
  EXPECT_EQ(checkpoint.manifest().generator.seed, ~uint64_t{0});
  EXPECT_EQ(checkpoint.manifest().generator.step, 3);
  const DatasetPointer outline = checkpoint.training_outline();
  EXPECT_EQ(outline->fingerprint(), named.fingerprint());
  EXPECT_EQ(outline->layout().dtype, DType::float32);
  ASSERT_EQ(outline->classes(), 4);
  for (int64_t label = 0; label < 4; ++label) EXPECT_EQ(outline->class_name(label), named.names[label]);
}

TEST(Checkpoints, ASaveThatCannotFitChangesNothing) {
  const test::TemporaryFolder folder;
  const CheckpointStore store(folder.path());
  store.save({.step = 1}, {}, Named());
  const TrainingState huge{.model = {{"weight", zeros({1}).as_strided({int64_t{1} << 56}, {0})}}};
  EXPECT_TRUE(test::throws([&] { store.save({.step = 2}, huge, Named()); }, "cannot save step 2: it needs"));
  EXPECT_EQ(store.open_last()->manifest().step, 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace tessera
