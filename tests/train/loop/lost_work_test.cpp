// Whatever ends a run, its steps are kept, and what it then advises works.
#include <csignal>
#include <cstdlib>

#include <tessera/core/random.h>
#include <tessera/ops/ops.h>
#include <tessera/train/loop/trainer.h>

#include "train/files/npy_sample.h"
#include "train/support/job.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

const Words never_ending{"train={steps: 1e9, log_every: 20}"};

/// `command`, started by a shell as "$@" in `script`.
Words in_shell(const std::string& script, const Words& command) {
  return Words{"bash", "-c", script, "bash"} + command;
}

TEST(Streams, ABrokenPipeCostsNeitherTheSaveNorTheStatus) {
  const SmallRun run;
  Job job(in_shell(R"(exec 3> >(true); wait $!; exec "$@" >&3 2>&3)", train_command(run, never_ending)));
  job.wait_until([&] { return fs::exists(run.output() / "metrics.jsonl"); });
  job.signal_launcher(SIGINT);
  EXPECT_EQ(job.finish().status, 75);
  EXPECT_EQ(run.saved_steps().size(), 1);
}

TEST(Streams, AClosedTerminalSavesUnlessUnderNohup) {
  const SmallRun run;
  Job job(train_command(run, never_ending));
  job.await("samples/s");
  job.signal_launcher(SIGHUP);
  ASSERT_EQ(job.finish().status, 75);

  const int64_t stop = run.saved_steps().back() + 60;
  Job immune(Words{"nohup"} + train_command(run, never_ending + Words{text("train.stop_at={}", stop)}));
  immune.await("Resuming");
  immune.signal_launcher(SIGHUP);
  EXPECT_EQ(immune.finish().status, 0);
  EXPECT_EQ(run.saved_steps().back(), stop);
}

TEST(Streams, ClosedOrFullOnesEndNoRunAndReachNoFile) {
  for (const char* script : {R"(exec "$@" <&- >&- 2>&-)", R"(exec "$@" 2>&-)", R"(exec "$@" &>/dev/full)"}) {
    const SmallRun run;
    EXPECT_EQ(Job(in_shell(script, train_command(run, {}))).finish().status, 0) << script;
    EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{12});
    for (const auto& [name, bytes] : files_below(run.output())) {
      EXPECT_EQ(static_cast<bool>(contains(bytes, "Finished. The run")), name == "train.log") << name;
    }
  }
}

TEST(Streams, AResultThatCannotBePrintedIsNoSuccess) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train()));
  const Outcome closed = Job(in_shell(R"(exec "$@" >&-)", eval_command(run, {}))).finish();
  EXPECT_EQ(closed.status, 1);
  EXPECT_TRUE(contains(closed.log, "cannot write to standard output"));
  const Outcome unread = Job(in_shell(R"(exec 3> >(true); wait $!; exec "$@" >&3)", eval_command(run, {}))).finish();
  EXPECT_EQ(unread.status, 128 + SIGPIPE);
  EXPECT_FALSE(contains(unread.log, "cannot write"));
}

class Failures : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (GetParam() > 1) {
      SKIP_WITHOUT_MPI();
    }
  }

  static Job start(const Words& command) { return GetParam() == 1 ? Job(command) : Job(GetParam(), command); }
  static Outcome train(const SmallRun& what, const Words& overrides) {
    return start(train_command(what, overrides)).finish();
  }

  void expect_unbroken_end(const Words& overrides, int64_t step) const {
    const SmallRun unbroken;
    ASSERT_TRUE(succeeded(train(run, overrides)));
    ASSERT_TRUE(succeeded(train(unbroken, overrides)));
    EXPECT_TRUE(run.saved_tensors(step) == unbroken.saved_tensors(step));
  }

  const SmallRun run;
};

INSTANTIATE_TEST_SUITE_P(Of, Failures, ::testing::Values(1, 2),
                         [](const auto& test) { return test.param == 1 ? "Alone" : "TwoRanks"; });

TEST_P(Failures, AnUnreadableImageSavesFirst) {
  const Words recipe{"data.train=" + run.write_images("images", {"a", "b", "c", "d"}), "data.eval=null",
                     "data.batch_size=4", "train.steps=8"};
  run.scratch().write("images/c/5.pgm", "P5");
  const Outcome outcome = train(run, recipe);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_TRUE(contains(outcome.log, "c/5.pgm: cannot read the image"));
  EXPECT_TRUE(contains(outcome.log, "Repair it, or set data.on_error=skip."));
  ASSERT_FALSE(run.logged("step").empty()) << "the image must not be in the first batch";
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{std::ssize(run.logged("step"))});

  run.write_images("images", {"c"});
  expect_unbroken_end(recipe, 8);
}

TEST_P(Failures, AFailedEvaluationSavesFirst) {
  const Words recipe{"data.eval=" + run.write_images("images", {"0", "1", "2", "3"}), "eval.every=5"};
  run.scratch().write("images/1/7.pgm", "P5");
  const Outcome outcome = train(run, recipe);
  EXPECT_EQ(outcome.status, 2);
  EXPECT_TRUE(contains(outcome.log, "1/7.pgm: cannot read the image"));
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{5});

  run.write_images("images", {"1"});
  expect_unbroken_end(recipe, 12);
}

TEST_P(Failures, MetricsThatCannotBeWrittenSaveFirst) {
  Job job = start(train_command(run, never_ending));
  job.await("samples/s");
  fs::create_symlink("absent/file", run.output() / "link");
  fs::rename(run.output() / "link", run.output() / "metrics.jsonl");
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(contains(outcome.log, "metrics.jsonl: cannot write it"));
  EXPECT_EQ(run.saved_steps().size(), 1);
}

/// Draws a number and changes a buffer in each step. On the last rank it then fails, in the step that it is told.
class FragileTask : public Task, nn::Module {
 public:
  struct Options {
    int64_t fails_at = 0;

    friend void describe(config::Section& section, Options& options) {
      section.key("fails_at", options.fails_at, "A step.").operational();
    }
  };

  FragileTask(const Options& options, const TaskContext& context)
      : fails_at_(context.group.rank() + 1 == context.group.size() ? options.fails_at : 0),
        weight_(add_parameter("weight", zeros({1}))) {
    add_buffer("drift", drift_);
  }

  nn::Module& module() override { return *this; }
  void begin_step(int64_t done, int64_t) override { step_ = done + 1; }
  Metrics evaluate(size_t) override { return {}; }

  Tensor loss(const Batch&, Meters&) override {
    drift_.copy_from(drift_ + randn({1}));
    require(step_ != fails_at_, "the task gives up");
    return sum(square(weight_.value()));
  }

 private:
  int64_t fails_at_;
  int64_t step_ = 0;
  nn::Parameter weight_;
  Tensor drift_ = zeros({1});
};

/// It starts itself again as a job, which finds the run's config in the environment.
TEST_P(Failures, AStepThatFailsIsTakenBack) {
  if (const char* config = std::getenv("TESSERA_TEST_CONFIG")) {
    Registry registry = builtin_registry();
    registry.tasks.add<FragileTask::Options>("fragile", "For tests.",
                                             [](const auto& options, const TaskContext& context) {
                                               return std::make_unique<FragileTask>(options, context);
                                             });
    const auto train_with = [&](const std::string& change) {
      tessera::train(load_run_config(config, Words{"task=fragile", change}, registry));
    };
    EXPECT_TRUE(throws([&] { train_with("task.fails_at=7"); }, "the task gives up"));
    train_with("task.fails_at=0");
    train_with(text("output={}.unbroken", config));
    return;
  }
  const std::string filter =
      text("--gtest_filter=*.{}", std::string(::testing::UnitTest::GetInstance()->current_test_info()->name()));
  const Outcome outcome = start({"env", text("TESSERA_TEST_CONFIG={}", run.config()), this_program(), filter}).finish();
  ASSERT_TRUE(succeeded(outcome)) << outcome.output;
  EXPECT_EQ(run.saved_steps(), (std::vector<int64_t>{6, 12}));
  EXPECT_TRUE(files_below(run.checkpoint(12)) == files_below(text("{}.unbroken/checkpoints/step-12", run.config())));
}

TEST_P(Failures, AMappedFileThatShrinksIsNamedAndSavesFirst) {
  constexpr int64_t rows = 1024;
  std::string labels;
  for (int64_t row = 0; row < rows; ++row) labels += text("{}\n", row % 2);
  const std::string matrix = to_npy("'<f4'", text("({}, 64)", rows), bytes_of(std::vector<float>(rows * 64, 1)));
  for (const size_t left : {size_t{200}, matrix.size() - 8}) {  // the second leaves every page in place
    const SmallRun other;
    const fs::path file = other.scratch().write("rows.npy", matrix);
    Job job = start(train_command(
        other, never_ending + Words{"model={type: mlp, widths: []}", "data.eval=null", "data.on_error=skip",
                                    text("data.train={{type: features, path: {}, labels: {}}}", file,
                                         other.scratch().write("labels.txt", labels))}));
    job.await("samples/s");
    fs::resize_file(file, left);
    const Outcome outcome = job.finish();
    EXPECT_EQ(outcome.status, 1);
    EXPECT_TRUE(contains(outcome.log, text("{}: the file was cut short while it was in use", file)));
    EXPECT_EQ(other.saved_steps().size(), 1);
  }
}

TEST(LostImages, AreNamedAndThenSkippedAsDamagedOnesAre) {
  const SmallRun lost;
  const SmallRun damaged;
  const auto train = [](const SmallRun& run, const Words& more) {
    return run.train(Words{text("data.train={{type: folder, path: {}/images}}", run.scratch().path()),
                           "data.eval={split: 0.25}", "data.batch_size=4", "train.steps=14"} +
                     more);
  };
  for (const SmallRun* run : {&lost, &damaged}) {
    run->write_images("images", {"a", "b", "c"});
    ASSERT_TRUE(succeeded(train(*run, {"train.stop_at=3"})));
  }
  Words files{"a/0.pgm"};
  for (int image = 0; image < 8; ++image) files.push_back(text("b/{}.pgm", image));
  for (const std::string& file : files) {
    fs::remove(lost.scratch().path() / "images" / file);
    damaged.scratch().write("images/" + file, "P5");
  }

  EXPECT_TRUE(failed(train(lost, {}), 2,
                     text("9 of the run's 24 files are gone, such as '{}/images/a/0.pgm'. Restore what is "
                          "gone, or go on without it: set data.on_error=skip",
                          lost.scratch().path())));
  EXPECT_TRUE(failed(train(lost, {"data.on_error=skip", "data.max_skipped=8"}), 2, "set data.max_skipped=9"));
  const Outcome resumed = train(lost, {"data.on_error=skip"});
  ASSERT_TRUE(succeeded(resumed));
  EXPECT_EQ(resumed.output, train(damaged, {"data.on_error=skip"}).output);
  EXPECT_TRUE(lost.saved_tensors(14) == damaged.saved_tensors(14));
  EXPECT_EQ(lost.eval().output, resumed.output);

  lost.write_images("images", {"d"});
  EXPECT_TRUE(failed(train(lost, {"data.on_error=skip"}), 2, "on other data"));
}

TEST(FullDisk, FewerCheckpointsMakeRoomBeforeTheNextSave) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.checkpoint_every=2", "train.stop_at=6"})));
  std::vector<int64_t> before_saving;
  const auto look = [&] {
    before_saving = run.saved_steps();
    return true;
  };
  train(load_run_config(run.config(), Words{"train.keep_checkpoints=1"}), {.stop_requested = look});
  EXPECT_EQ(before_saving, std::vector<int64_t>{6});
}

TEST(FullDisk, WhatTheErrorAdvisesWorks) {
  const SmallRun run;
  fs::create_directory(run.output());
  const auto on_small_disk = [&](const std::string& script) {
    const Words command = train_command(run, {"data.train.classes=4000", "data.eval=null", "train.checkpoint_every=1"});
    const std::string mount = text("mount -t tmpfs -o size=3m tmpfs '{}' && ", run.output());
    return Job(Words{"unshare", "--map-root-user", "--mount"} + in_shell(mount + script, command)).finish();
  };
  if (on_small_disk("true").status != 0) GTEST_SKIP() << "cannot mount a file system";
  const Outcome outcome = on_small_disk(R"(! "$@" train.keep_checkpoints=9 && "$@" train.keep_checkpoints=1)");
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "Make room, or set train.keep_checkpoints=1."));
  EXPECT_TRUE(contains(on_small_disk(R"("$@" data.train.classes=12000)").log, "free. Make room. Earlier"));
}

}  // namespace
}  // namespace tessera::test
