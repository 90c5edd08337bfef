#include <algorithm>
#include <fstream>

#include <tessera/train/checkpoint/store.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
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

    const Outcome outcome = run.train({"train.checkpoint_every=3"});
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
  const TemporaryFolder folder;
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
  const TemporaryFolder folder;
  const CheckpointStore store(folder.path());
  store.save({.step = 1}, {}, Named());
  const TrainingState huge{.model = {{"weight", zeros({1}).as_strided({int64_t{1} << 56}, {0})}}};
  EXPECT_TRUE(throws([&] { store.save({.step = 2}, huge, Named()); }, "cannot save step 2: it needs"));
  EXPECT_EQ(store.open_last()->manifest().step, 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(BestCheckpoint, StaysBesideTheLastAndIsTheDefault) {
  const SmallRun plain;
  ASSERT_TRUE(succeeded(plain.train({"eval.metrics=map", "eval.every=1"})));
  EXPECT_TRUE(failed(plain.eval({"--checkpoint", "best"}), 2, "has no best checkpoint"));
  const std::vector<double> figures = plain.logged("map", Split::eval);

  for (const bool lowest : {false, true}) {
    const int64_t best =
        (lowest ? std::ranges::min_element(figures) : std::ranges::max_element(figures)) - figures.begin() + 1;
    ASSERT_TRUE(!lowest || best < 7) << "it must outlive a resumption";
    const SmallRun run;
    for (const int stop : {7, 12}) {
      ASSERT_TRUE(succeeded(run.train({"eval.metrics=map", "eval.every=1", "eval.best=map", "train.keep_checkpoints=1",
                                       text("eval.lowest_is_best={}", lowest), text("train.stop_at={}", stop)})));
    }
    EXPECT_EQ(run.saved_tensors(12), plain.saved_tensors(12));
    EXPECT_EQ(run.saved_steps(), (best == 12 ? std::vector{best} : std::vector<int64_t>{best, 12}));
    EXPECT_EQ(json_number(run.eval().output, "step"), best);
    EXPECT_EQ(json_number(run.eval({"--checkpoint", "best"}).output, "map"), figures[best - 1]);
    EXPECT_EQ(json_number(run.eval({"--checkpoint", "last"}).output, "step"), 12);
  }
}

TEST(BestCheckpoint, IsForgottenWhenItsFigureOrItsFilesNoLongerHold) {
  const SmallRun run;
  const CheckpointStore store(run.output() / "checkpoints");
  const auto train = [&](const std::string& stop, const std::string& change) {
    return run.train(
        {"eval={metrics: map, every: 2, best: map, lowest_is_best: true}", "train.stop_at=" + stop, change});
  };
  ASSERT_TRUE(succeeded(train("5", "seed=0")));
  EXPECT_TRUE(
      contains(train("6", "data.eval.noise=0").log, "is no longer the best: its map was measured in another way"));
  EXPECT_EQ(store.best()->step, 6);

  fs::resize_file(run.checkpoint(6) / "model.safetensors", 10);
  EXPECT_TRUE(failed(run.eval(), 2, "step-6/model.safetensors: it has 10 bytes"));
  ASSERT_TRUE(succeeded(train("6", "eval.every=0")));
  EXPECT_FALSE(store.best().has_value());
}

}  // namespace
}  // namespace tessera::test
