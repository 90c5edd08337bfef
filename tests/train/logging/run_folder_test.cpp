#include <tessera/train/logging/run_folder.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

TEST(RunFolder, HoldsTheLogAndAConfigThatResumes) {
  const SmallRun run;
  const Outcome stopped = run.train({"train.stop_at=3", "optimizer.lr=0.02"});
  ASSERT_TRUE(succeeded(stopped));
  EXPECT_TRUE(contains(stopped.log, "step 2/12"));
  EXPECT_TRUE(contains(stopped.log, "Stopped at step 3 of 12"));
  EXPECT_TRUE(contains(read_file(run.output() / "config.yaml"), "lr: 0.02\n"));

  ASSERT_TRUE(succeeded(run_command({"train", run.output() / "config.yaml", "train.stop_at=null"})));
  const std::string log = read_file(run.output() / "train.log");
  for (const char* part : {"step 2/12", "Resuming from step 3", "step 12/12"}) EXPECT_TRUE(contains(log, part));
}

TEST(RunFolder, AFinishedRunOnlyEvaluatesAgain) {
  const SmallRun run;
  const Outcome first = run.train();
  const std::string metrics = read_file(run.output() / "metrics.jsonl");
  const Outcome again = run.train();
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

TEST(TrainingAgain, PrintsTheLastFigures) {
  const Words endings[] = {{"data.eval=null"},
                           {"train.stop_at=3"},
                           {"train.stop_at=4", "eval.every=2",
                            "data.eval={one: {type: synthetic, classes: 6, samples: 9}, two: {split: 0.1}}"}};
  for (const Words& overrides : endings) {
    const SmallRun run;
    const Outcome first = run.train(overrides);
    EXPECT_TRUE(contains(first.output, "top1"));
    EXPECT_EQ(run.train(overrides).output, first.output);
  }
}

TEST(RunFolder, AnotherConfigInACopyWarnsThatItWritesElsewhere) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=2"})));
  fs::copy(run.output(), run.scratch().path() / "copy", fs::copy_options::recursive);
  const std::string dumped = read_file(run.output() / "config.yaml");
  for (const char* name : {"copy/edited.yaml", "copy/config.yaml"}) {
    const fs::path config = run.scratch().write(name, dumped.substr(dumped.find('\n')));
    EXPECT_TRUE(contains(run_command({"train", config}).log, "this config lies in the run")) << name;
    EXPECT_FALSE(contains(run_command({"train", config, text("output={}", run.output())}).log, "warning")) << name;
  }
}

TEST(RunFolder, ACopiedOrMovedOneGoesOnWhereItLies) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=5"})));
  const fs::path copy = run.scratch().path() / "copy";
  const fs::path moved = run.scratch().path() / "moved";
  fs::copy(run.output(), copy, fs::copy_options::recursive);
  const auto expect_to_go_on = [&](const fs::path& folder, const fs::path& config) {
    const Outcome outcome = run_command({"train", config, "train.stop_at=null"});
    EXPECT_TRUE(contains(outcome.log, "this config belongs to the run in"));
    EXPECT_TRUE(contains(outcome.log, "Resuming from step 5"));
    EXPECT_TRUE(fs::exists(folder / "checkpoints/step-12"));
  };
  expect_to_go_on(copy, copy / "config.yaml");
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{5});
  fs::rename(run.output(), moved);
  expect_to_go_on(moved, run.scratch().write("derived.yaml", "base: moved/config.yaml"));
  EXPECT_FALSE(fs::exists(run.output()));

  EXPECT_FALSE(contains(run_command({"train", copy / "config.yaml"}).log, "warning"));
  ASSERT_TRUE(succeeded(run_command({"train", copy / "config.yaml", text("output={}", run.output())})));
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{12});
}

TEST(TrainingAgain, GivesAConstantScheduleMoreSteps) {
  const SmallRun unbroken;
  const SmallRun run;
  const Words constant{"schedule={type: constant, warmup: 4}"};
  ASSERT_TRUE(succeeded(unbroken.train(constant + Words{"train.steps=32"})));
  for (const char* length : {"train.epochs=2", "train.epochs=4", "train.steps=32"}) {
    ASSERT_TRUE(succeeded(run.train(constant + Words{length})));
  }
  EXPECT_TRUE(run.saved_tensors(32) == unbroken.saved_tensors(32));
  EXPECT_EQ(run.logged("step", Split::eval), (std::vector<double>{8, 16, 32}));
  EXPECT_TRUE(failed(run.train(constant), 2, "to 12 steps: it has made 32"));
  EXPECT_TRUE(failed(run.train(constant + Words{"train.steps=40", "seed=1"}), 2, "seed was 0 and is now 1"));
  EXPECT_TRUE(failed(run.train({"schedule=constant", "train.steps=32"}), 2, "schedule.warmup was 4"));
}

TEST(TrainingAgain, DoesNotWarmUpASecondTime) {
  const SmallRun run;
  const Words constant{"schedule={type: constant, warmup: 0.5}"};
  ASSERT_TRUE(succeeded(run.train(constant)));
  ASSERT_TRUE(succeeded(run.train(constant + Words{"train.steps=14"})));
  EXPECT_TRUE(failed(run.train(constant + Words{"train.steps=30"}), 2, "Add schedule.warmup=0"));
  ASSERT_TRUE(succeeded(run.train(constant + Words{"train.steps=30", "schedule.warmup=0"})));
  const std::vector<double> rates = run.logged("lr");
  EXPECT_EQ(std::vector(rates.begin() + 12, rates.end()), std::vector(18, 0.05));
}

}  // namespace
}  // namespace tessera::test
