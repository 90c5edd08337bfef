// One process that stops early, starts from another run, or keeps quiet.
#include <csignal>

#include <tessera/core/log.h>
#include <tessera/ops/ops.h>
#include <tessera/train/run_config.h>
#include <tessera/train/utilities/quiet.h>

#include "train/small_run.h"

namespace tessera {
namespace {

using test::contains;
using test::failed;
using test::SmallRun;
using test::succeeded;

/// Trains, and raises `signal` once step 3 has been reported.
int train_until(const SmallRun& run, int signal) {
  const LogSink outer = set_log_sink([signal](LogLevel, std::string_view message) {
    if (message.starts_with("step 3/")) std::raise(signal);
  });
  const std::string config = run.config();
  const char* const argv[] = {"tessera", "train", config.c_str()};
  ::testing::internal::CaptureStdout();
  const int status = run_cli(3, argv);
  ::testing::internal::GetCapturedStdout();
  set_log_sink(outer);
  return status;
}

TEST(Preemption, ASignalSavesTheNextStepAndChangesNoBit) {
  const SmallRun unbroken;
  ASSERT_TRUE(succeeded(unbroken.train()));
  for (const int signal : {SIGUSR1, SIGTERM, SIGINT}) {
    const SmallRun run;
    EXPECT_EQ(train_until(run, signal), 75);
    EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{4});
    ASSERT_TRUE(succeeded(run.train()));
    EXPECT_TRUE(run.saved_tensors(12) == unbroken.saved_tensors(12));
  }
}

TEST(Preemption, TheTimeLimitLeavesAtLeastOneStepAndSparesTheLast) {
  const SmallRun run;
  EXPECT_EQ(run.train({"train.steps=2", "train.max_time=1e-9s"}).status, 75);
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{1});
  EXPECT_TRUE(succeeded(run.train({"train.steps=2", "train.max_time=1e-9s"})));
  EXPECT_TRUE(failed(run.train({"train.max_time=90"}), 2, "train.max_time: needs a time such as 30s"));
}

/// Overrides that make one step, which changes no weight, on 8 images of each of `classes`.
std::vector<std::string> still_run_on(const SmallRun& run, const std::vector<std::string>& classes) {
  for (const std::string& name : classes) {
    for (int i = 0; i < 8; ++i) run.scratch().write(text("images/{}/{}.pgm", name, i), "P5 1 1 255\n" + name);
  }
  return {text("data.train={{type: folder, path: {}}}", run.scratch().path() / "images"), "data.eval=null",
          "train.steps=1", "optimizer.lr=0"};
}

Tensor saved(const SmallRun& run, const std::string& file, const std::string& name) {
  return SafetensorsFile(run.checkpoint(1) / (file + ".safetensors")).read(name);
}

TESSERA_DEVICE_SUITE(InitFrom);

TEST_P(InitFrom, KeepsClassRowsByName) {
  const SmallRun old;
  std::vector<std::string> overrides = still_run_on(old, {"a", "c", "d", "e", "x"});
  overrides.insert(overrides.end(), {"seed=1", "head.sample_rate=0.5"});
  ASSERT_TRUE(succeeded(old.train(overrides)));

  const SmallRun fresh(device());
  ASSERT_TRUE(succeeded(fresh.train(still_run_on(fresh, {"a", "b", "c", "d", "x", "y"}))));
  const SmallRun run(device());
  overrides = still_run_on(run, {"a", "b", "c", "d", "x", "y"});
  overrides.push_back(text("train.init_from={}", old.output()));
  const test::Outcome outcome = run.train(overrides);
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "4 classes kept, 2 new, 1 dropped"));

  const Tensor both = concatenate({saved(old, "shard-0", "head.weight"), saved(fresh, "shard-0", "head.weight")});
  EXPECT_TRUE(test::same(saved(run, "shard-0", "head.weight"),
                         index_select(both, 0, from_values<int64_t>({0, 6, 1, 2, 4, 10}))));
  EXPECT_TRUE(test::same(saved(run, "model", "model.fc.weight"), saved(old, "model", "model.fc.weight")));
}

TEST_P(InitFrom, IsTheWayOutOfARefusedResumeAndAppliesOnlyOnce) {
  const SmallRun old(device());
  ASSERT_TRUE(succeeded(old.train({"train.stop_at=2"})));
  EXPECT_TRUE(failed(old.train({"head=fc"}), 2, text("add train.init_from={}", old.output())));

  const SmallRun run(device());
  const std::string source = text("train.init_from={}", old.checkpoint(2));
  EXPECT_TRUE(failed(run.train({source, "model.embedding=8"}), 2, "train.init_from: "));
  ASSERT_TRUE(succeeded(run.train({source, "head=fc", "train.stop_at=2"})));
  std::filesystem::remove_all(old.output());
  EXPECT_TRUE(succeeded(run.train({source, "head=fc"})));
  EXPECT_TRUE(failed(old.train({source}), 2, "is neither a checkpoint nor a run that has one"));
}

TEST(Accumulation, NeedsPartsOfOneSize) {
  EXPECT_TRUE(failed(SmallRun().train({"train.accumulate=3"}), 2, "is 16, which does not divide into the 3 parts"));
}

TEST(Quiet, SilencesResultsProgressAndMetrics) {
  const SmallRun run;
  suppress_print();
  suppress_metrics();
  const test::Outcome outcome = run.train();
  suppress_print(false);
  suppress_metrics(false);
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(outcome.output, "");
  EXPECT_FALSE(contains(outcome.log, "step 1/12"));
  EXPECT_FALSE(std::filesystem::exists(run.output() / "metrics.jsonl"));
}

TEST(Quiet, TheLogStillShowsErrors) {
  std::string log;
  const LogSink outer = set_log_sink([&](LogLevel, std::string_view message) { log += message; });
  suppress_logging();
  log_info("a");
  log_warning("b");
  log_message(LogLevel::error, "c");
  suppress_logging(false);
  log_info("d");
  set_log_sink(outer);
  EXPECT_EQ(log, "cd");
}

}  // namespace
}  // namespace tessera
