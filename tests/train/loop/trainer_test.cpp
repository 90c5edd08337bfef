#include <cmath>
#include <csignal>
#include <numbers>

#include <tessera/core/log.h>
#include <tessera/nn/layers.h>
#include <tessera/ops/ops.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/recipe/run_config.h>

#include "support/log_scope.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

/// A user's own task, which pulls a weight towards 3, and goes wrong on request.
struct ProbeOptions {
  int64_t nan_at = 0;
  config::Bytes hoard;
  bool reads_host = false;
};

void describe(config::Section& section, ProbeOptions& options) {
  section.key("nan_at", options.nan_at, "The step at which the loss is NaN.").operational();
  section.key("hoard", options.hoard, "Memory that each step asks for.");
  section.key("reads_host", options.reads_host, "Reads the loss in each step.");
}

class ProbeTask : public Task, nn::Module {
 public:
  ProbeTask(const ProbeOptions& options, const TaskContext& context)
      : options_(options),
        weight_(add_parameter("weight", zeros({1}), {.copy = nn::ComputeCopy::none})),
        step_(zeros({1})) {
    add_buffer("step", step_);
    to(context.compute);
  }

  nn::Module& module() override { return *this; }

  Tensor loss(const Batch&, Meters&) override {
    empty({options_.hoard.count}, {DType::uint8, step_.device()});
    step_.copy_from(step_ + 1);
    const Tensor distance = step_ - static_cast<double>(options_.nan_at);
    const Tensor error = weight_.value() - 3;
    Tensor loss = sum(error * error) + sum(distance / distance);
    if (options_.reads_host) loss.item();
    return loss;
  }

  Metrics evaluate(size_t) override { return {{"weight", weight_.master().item()}}; }

 private:
  ProbeOptions options_;
  nn::Parameter weight_;
  Tensor step_;
};

Registry with_probe() {
  Registry registry = builtin_registry();
  registry.tasks.add<ProbeOptions>("probe", "For tests.", [](const ProbeOptions& options, const TaskContext& context) {
    return std::make_unique<ProbeTask>(options, context);
  });
  return registry;
}

TESSERA_DEVICE_SUITE(Training);

TEST_P(Training, TheSyntheticRecipeLearnsItsClasses) {
  const TemporaryFolder folder;
  const Outcome outcome =
      run_command({"train", source_path("configs/synthetic_arcface.yaml"), text("output={}", folder.path()),
                   device().is_cuda() ? "device=cuda" : "device=cpu"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "step"), 96);
  EXPECT_GT(json_number(outcome.output, "top1"), 0.95);
  EXPECT_GE(json_number(outcome.output, "top5"), json_number(outcome.output, "top1"));
  EXPECT_GT(json_number(outcome.output, "recall_at_1"), 0.9);
}

TEST_P(Training, StoppingMidEpochAndResumingChangesNoBit) {
  const Words recipes[] = {
      {}, {"optimizer=adamw", "head=fc"}, {"precision=fp32", "optimizer.nesterov=true"}, {"precision=bf16"}};
  for (const Words& recipe : recipes) {
    SCOPED_TRACE(::testing::PrintToString(recipe));
    const SmallRun unbroken(device());
    ASSERT_TRUE(succeeded(unbroken.train(recipe)));

    const SmallRun broken(device());
    for (const char* stop : {"train.stop_at=1", "train.stop_at=6", "train.stop_at=null"}) {
      ASSERT_TRUE(succeeded(broken.train(recipe + Words{stop})));
    }
    EXPECT_EQ(broken.saved_steps(), (std::vector<int64_t>{1, 6, 12}));
    EXPECT_EQ(broken.logged("loss"), unbroken.logged("loss"));
    EXPECT_TRUE(broken.saved_tensors(12) == unbroken.saved_tensors(12));
  }
}

TEST_P(Training, OperationalKeysChangeNoBit) {
  const SmallRun plain(device());
  ASSERT_TRUE(succeeded(plain.train()));
  const Words variants[] = {{"train.graph=false"}, {"eval.every=5", "data.workers=3"}};
  for (const Words& overrides : variants) {
    SCOPED_TRACE(overrides.front());
    const SmallRun other(device());
    ASSERT_TRUE(succeeded(other.train(overrides)));
    EXPECT_EQ(other.logged("loss"), plain.logged("loss"));
    EXPECT_TRUE(other.saved_tensors(12) == plain.saved_tensors(12));
  }
}

TEST_P(Training, AnotherSeedGivesAnotherRun) {
  const SmallRun first(device());
  const SmallRun second(device());
  ASSERT_TRUE(succeeded(first.train({"train.steps=1"})));
  ASSERT_TRUE(succeeded(second.train({"train.steps=1", "seed=1"})));
  EXPECT_NE(first.logged("loss"), second.logged("loss"));
}

TEST_P(Training, LogsMeansOverTheStepsSinceTheLastLine) {
  const SmallRun each(device());
  const SmallRun some(device());
  ASSERT_TRUE(succeeded(each.train()));
  ASSERT_TRUE(succeeded(some.train({"train.log_every=5", "eval.every=6"})));
  const std::vector<double> losses = each.logged("loss");
  EXPECT_EQ(some.logged("step"), (std::vector<double>{5, 10, 12}));
  EXPECT_EQ(some.logged("step", Split::eval), (std::vector<double>{6, 12}));
  EXPECT_NEAR(some.logged("loss").at(2), (losses.at(10) + losses.at(11)) / 2, 1e-12);
  EXPECT_NEAR(some.logged("lr").at(0), 0.05 * (1 + std::cos(std::numbers::pi * (5.0 / 12 - 0.2) / 0.8)) / 2, 1e-15);
  EXPECT_GT(some.logged("samples_per_s").at(0), 0);
  EXPECT_LE(some.logged("data_wait").at(0), 1);
}

TEST_P(Training, EvalRepeatsTheRunsOwnFigures) {
  const SmallRun run(device());
  const Outcome trained = run.train({"eval.metrics=[top1,top5,recall_at_1]", "train.checkpoint_every=5"});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_EQ(run.eval().output, trained.output);
  EXPECT_EQ(json_number(run.eval({"--checkpoint", "5"}).output, "step"), 5);

  // 37 samples leave a short last batch at 16 and none at 37.
  const double hits = json_number(run.eval({"precision=fp32"}).output, "top1") * 37;
  EXPECT_NEAR(hits, std::round(hits), 1e-9);
  EXPECT_EQ(run.eval({"precision=fp32", "eval.batch_size=100"}).output, run.eval({"precision=fp32"}).output);
}

TEST_P(Training, ContinuesOnTheCpu) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=5"})));
  const Outcome outcome = run.train({"device=cpu"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "Resuming from step 5"));
  EXPECT_EQ(run.logged("step").size(), 12);
}

TEST_P(Training, RunsATaskFromTheRegistry) {
  const SmallRun run(device());
  const Outcome outcome = run.train(
      {"task=probe", "optimizer={lr: 0.25, momentum: 0, weight_decay: 0}", "schedule=constant", "train.clip_norm=0"},
      with_probe());
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "weight"), 3 * (1 - 0x1p-12));  // each step halves the distance
}

TEST_P(Training, ANonFiniteLossStopsTheRunAndLeavesTheLastGoodCheckpoint) {
  const SmallRun run(device());
  const Outcome outcome =
      run.train({"task=probe", "task.nan_at=7", "train.log_every=10", "train.checkpoint_every=4"}, with_probe());
  EXPECT_TRUE(failed(outcome, 1, text("not finite at step 7. The last good checkpoint is {}", run.checkpoint(4))));
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{4});
  EXPECT_TRUE(contains(read_file(run.output() / "train.log"), "not finite at step 7"));

  EXPECT_TRUE(failed(run.train({"task=probe", "task.nan_at=9"}, with_probe()), 1, "not finite at step 9"));
  EXPECT_TRUE(succeeded(run.train({"task=probe"}, with_probe())));
  EXPECT_EQ(run.logged("step"), (std::vector<double>{5, 6, 7, 8, 9, 10, 11, 12}));
}

TEST_P(Training, ADivergingClassifierStops) {
  const SmallRun run(device());
  EXPECT_TRUE(failed(run.train({"optimizer.lr=1e38", "train.clip_norm=0"}), 1, "not finite at step"));
  EXPECT_TRUE(run.saved_steps().empty());
}

TEST_P(Training, RunningOutOfMemoryNamesTheAmountAndTheSetting) {
  const SmallRun run(device());
  const Outcome outcome = run.train({"task=probe", "task.hoard=512TiB"}, with_probe());
  EXPECT_TRUE(failed(outcome, 1, text("asked for {}", format_bytes(int64_t{1} << 49))));
  EXPECT_TRUE(failed(outcome, 1, "Lower data.batch_size, which is 16."));
  EXPECT_TRUE(failed(run.train({"data.train.classes=1e13", "data.eval=null"}), 1, "lower model.embedding"));
}

TEST(Advice, NamesWhatIsAtFaultAndNothingThatIsAlreadyDone) {
  const SmallRun run;
  EXPECT_TRUE(
      failed(run.train({"data.train.classes=1e13", "data.eval=null"}), 1, "the 10000000000000 classes of data.train"));
  const Words hoarding{"task=probe", "task.hoard=512TiB"};
  EXPECT_TRUE(failed(run.train(hoarding + Words{"train.log_grad_norms=true"}, with_probe()), 1,
                     "Or raise train.accumulate. Or set train.log_grad_norms=false."));
  const Outcome single = run.train(hoarding + Words{"data.batch_size=1"}, with_probe());
  EXPECT_TRUE(failed(single, 1, "A data.size below 8 x 8"));
  EXPECT_FALSE(contains(single.log, "data.batch_size") || contains(single.log, "train.accumulate"));
  EXPECT_TRUE(failed(run.train({"task=probe", "task.nan_at=1"}, with_probe()), 1, "or a lower train.clip_norm"));
  EXPECT_TRUE(failed(run.train({"data.eval.classes=7", "eval.metrics=[top1, recall_at_1]"}), 2,
                     "Leave it out of eval.metrics"));

  const Words damaged{"check", run.config(), "data.train=" + run.write_images("images", {"0", "1"}), "data.eval=null"};
  run.scratch().write("images/0/0.pgm", "P5");
  EXPECT_TRUE(
      failed(run_command(damaged + Words{"data.on_error=skip", "data.max_skipped=0"}), 2, "raise data.max_skipped"));
}

TEST_P(Training, AStepMayNotReadTheHost) {
  const SmallRun run(device());
  EXPECT_TRUE(failed(run.train({"task=probe", "task.reads_host=true"}, with_probe()), 1, "could not replay it"));
}

/// Keeps the batches that it is given.
class RecordingTask : public Task, nn::Module {
 public:
  struct Options {
    friend void describe(config::Section&, Options&) {}
  };

  explicit RecordingTask(std::vector<Batch>& seen) : seen_(seen), weight_(add_parameter("weight", zeros({1}))) {}

  nn::Module& module() override { return *this; }
  Tensor loss(const Batch& batch, Meters&) override {
    seen_.push_back(batch);
    return sum(weight_.value());
  }
  Metrics evaluate(size_t) override { return {}; }

 private:
  std::vector<Batch>& seen_;
  nn::Parameter weight_;
};

TEST(Accumulation, CutsEveryTensorOfABatch) {
  std::vector<Batch> seen;
  Registry registry = builtin_registry();
  registry.tasks.add<RecordingTask::Options>("recording", "For tests.", [&](const auto&, const TaskContext&) {
    return std::make_unique<RecordingTask>(seen);
  });
  const SmallRun run;
  const RunConfig config = load_run_config(run.config(), Words{"task=recording", "train.accumulate=2"}, registry);
  Learner learner({config, config.open_training_set()});

  const Tensor rows = doubles({1, 2, 3, 4});
  learner.learn_from({rows, arange(4), {{"weights", 10 * rows}}, {Batch{.inputs = 100 * rows}}});
  ASSERT_EQ(seen.size(), 2);
  EXPECT_TRUE(same(seen[0].inputs, doubles({1, 2})));
  EXPECT_TRUE(same(seen[1].extras.at("weights"), doubles({30, 40})));
  EXPECT_TRUE(same(seen[1].nested.at(0).inputs, doubles({300, 400})));
  EXPECT_TRUE(throws([&] { learner.learn_from({rows, arange(4), {{"odd", arange(3)}}}); }, "do not divide into the 2"));
}

TEST(Accumulation, NeedsPartsOfOneSize) {
  EXPECT_TRUE(failed(SmallRun().train({"train.accumulate=3"}), 2, "is 16, which does not divide into the 3 parts"));
}

/// Trains, and raises `signal` once step 3 has been reported.
int train_until(const SmallRun& run, int signal) {
  const LogScope scope([signal](LogLevel, std::string_view message) {
    if (message.starts_with("step 3/")) std::raise(signal);
  });
  const std::string config = run.config();
  const char* const argv[] = {"tessera", "train", config.c_str()};
  ::testing::internal::CaptureStdout();
  const int status = run_cli(3, argv);
  ::testing::internal::GetCapturedStdout();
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

}  // namespace
}  // namespace tessera::test
