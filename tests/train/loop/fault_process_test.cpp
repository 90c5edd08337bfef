// Faults that strike a running process from outside.
#include <csignal>
#include <random>
#include <thread>

#include <sys/resource.h>

#include <tessera/train/checkpoint/store.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// It saves every other step, and ends only when it is told to.
const Words endless{"train={steps: 1e6, checkpoint_every: 2, keep_checkpoints: 2}", "schedule.warmup=0",
                    "data.batch_size=12", "eval={every: 4, best: top1}"};

class Processes : public ::testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    if (ranks > 1) {
      SKIP_WITHOUT_MPI();
    }
  }

  Job start(const SmallRun& what, const Words& overrides = {}) const {
    const Words command = train_command(what, endless + overrides);
    return ranks == 1 ? Job(command) : Job(ranks, command);
  }

  int64_t last_saved() const {
    const std::vector<int64_t> steps = run.saved_steps();
    return steps.empty() ? 0 : steps.back();
  }

  /// Whether the next checkpoint has been begun, and has got as far as `file`.
  bool saving(const char* file = "") const {
    return fs::exists(text("{}.partial/{}", run.checkpoint(last_saved() + 2), file));
  }

  void expect_whole_checkpoints() const {
    for (const int64_t step : run.saved_steps()) EXPECT_NO_THROW(Checkpoint{run.checkpoint(step)}) << step;
  }

  /// Lets `run` go on for a few steps, and compares all that it then holds with a run that nothing happened to.
  void expect_the_end_of_an_unbroken_run() const {
    const Words stop{text("train.stop_at={}", last_saved() + 5)};
    const SmallRun unbroken;
    ASSERT_TRUE(succeeded(start(run, stop).finish()));
    ASSERT_TRUE(succeeded(start(unbroken, stop).finish()));
    EXPECT_EQ(run.saved_steps(), unbroken.saved_steps());
    EXPECT_TRUE(files_below(run.output() / "checkpoints") == files_below(unbroken.output() / "checkpoints"));
    EXPECT_EQ(run.logged("loss"), unbroken.logged("loss"));
    EXPECT_EQ(run.logged("step", Split::eval), unbroken.logged("step", Split::eval));
    EXPECT_EQ(run.logged("top1", Split::eval), unbroken.logged("top1", Split::eval));
  }

  const int ranks = GetParam();
  const SmallRun run;
};

INSTANTIATE_TEST_SUITE_P(Of, Processes, ::testing::Values(1, 3),
                         [](const auto& test) { return test.param == 1 ? "Alone" : "ThreeRanks"; });

TEST_P(Processes, FiftyKillsChangeNoBit) {
  enum Moment { starting, training, in_a_save, moments };
  std::mt19937 random(ranks);  // NOLINT(bugprone-random-generator-seed)
  int cut_saves = 0;
  int kills = 0;
  for (; kills < 50 || cut_saves < 5; ++kills) {
    ASSERT_LT(kills, 200) << "too few kills meet a save";
    const int64_t saved = last_saved();
    const auto moment = random() % moments;
    Job job = start(run);
    job.await(moment == starting ? "Data:" : moment == training ? "Saved" : "step ");
    if (moment == training) std::this_thread::sleep_for(std::chrono::microseconds(random() % 10'000));
    if (moment == in_a_save) {
      const char* const stages[] = {"", "shard-0.safetensors", "model.safetensors", "manifest.json"};
      const char* stage = stages[random() % std::size(stages)];
      job.wait_until([&] { return saving(stage) || last_saved() > saved + 20; });  // a fast disk may hide it
    }
    job.signal_rank(static_cast<int>(random() % ranks), SIGKILL);

    const Outcome outcome = job.finish();
    ASSERT_NE(outcome.status, 0) << outcome.log;
    ASSERT_GE(last_saved(), saved);
    EXPECT_FALSE(contains(outcome.log, "Falling back"));
    if (saved > 0 && moment != starting) {
      EXPECT_TRUE(contains(outcome.log, text("Resuming from step {}\n", saved)));
    }
    expect_whole_checkpoints();
    cut_saves += saving() ? 1 : 0;
  }
  RecordProperty("kills", text("{}, {} in a save, over {} steps", kills, cut_saves, last_saved()));
  expect_the_end_of_an_unbroken_run();
}

TEST_P(Processes, ADiskThatFillsOnOneRankEndsTheRunAndLosesNoCheckpoint) {
  // The class rows are then larger than the limit, and the logs smaller.
  const Words wide{"data.train.classes=3000", "eval.every=1000000"};
  const rlimit room{100'000, 100'000};
  Job job = start(run, wide);
  job.await("Saved");
  ASSERT_EQ(prlimit(job.process_of(ranks - 1), RLIMIT_FSIZE, &room, nullptr), 0);

  const Outcome outcome = job.finish();
  const int64_t saved = last_saved();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(contains(outcome.log, text("cannot save step {}: ", saved + 2)));
  EXPECT_TRUE(contains(outcome.log, text("shard-{}.safetensors: cannot write it: File too large", ranks - 1)));
  EXPECT_FALSE(saving());
  expect_whole_checkpoints();
  EXPECT_TRUE(contains(start(run, wide + Words{text("train.stop_at={}", saved + 2)}).finish().log,
                       text("Resuming from step {}\n", saved)));
  EXPECT_EQ(last_saved(), saved + 2);
}

TEST_P(Processes, ASecondRunIsRefusedAndDisturbsNothing) {
  Job first = start(run);
  first.await("Saved");
  first.signal_rank(0, SIGSTOP);  // or it would be far ahead, and the unbroken run long
  const Outcome second = start(run).finish();
  first.signal_rank(0, SIGUSR1);
  first.signal_rank(0, SIGCONT);
  EXPECT_EQ(second.status, 2);
  EXPECT_TRUE(contains(second.log, "another run is writing to"));
  EXPECT_EQ(first.finish().status, 75);
  ASSERT_TRUE(succeeded(start(run, {text("train.stop_at={}", last_saved() / 2 * 2 + 4)}).finish()));
  expect_the_end_of_an_unbroken_run();
}

}  // namespace
}  // namespace tessera::test
