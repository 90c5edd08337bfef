#include <cmath>
#include <numbers>

#include <tessera/nn/layers.h>
#include <tessera/ops/ops.h>
#include <tessera/train/run_config.h>

#include "train/small_run.h"

namespace tessera {
namespace {

using test::contains;
using test::failed;
using test::json_number;
using test::SmallRun;
using test::succeeded;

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
  const test::TemporaryFolder folder;
  const test::Outcome outcome =
      test::run_command({"train", test::source_path("configs/synthetic_arcface.yaml"), text("output={}", folder.path()),
                         device().is_cuda() ? "device=cuda" : "device=cpu"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "step"), 96);
  EXPECT_GT(json_number(outcome.output, "top1"), 0.95);
  EXPECT_GE(json_number(outcome.output, "top5"), json_number(outcome.output, "top1"));
  EXPECT_GT(json_number(outcome.output, "recall_at_1"), 0.9);
}

TEST_P(Training, StoppingMidEpochAndResumingChangesNoBit) {
  const std::vector<std::string> recipes[] = {
      {}, {"optimizer=adamw", "head=fc"}, {"precision=fp32", "optimizer.nesterov=true"}, {"precision=bf16"}};
  for (const std::vector<std::string>& recipe : recipes) {
    SCOPED_TRACE(::testing::PrintToString(recipe));
    const SmallRun unbroken(device());
    ASSERT_TRUE(succeeded(unbroken.train(recipe)));

    const SmallRun broken(device());
    for (const char* stop : {"train.stop_at=1", "train.stop_at=6", "train.stop_at=null"}) {
      std::vector<std::string> overrides = recipe;
      overrides.emplace_back(stop);
      ASSERT_TRUE(succeeded(broken.train(overrides)));
    }
    EXPECT_EQ(broken.saved_steps(), (std::vector<int64_t>{1, 6, 12}));
    EXPECT_EQ(broken.logged("loss"), unbroken.logged("loss"));
    EXPECT_TRUE(broken.saved_tensors(12) == unbroken.saved_tensors(12));
  }
}

TEST_P(Training, OperationalKeysChangeNoBit) {
  const SmallRun plain(device());
  ASSERT_TRUE(succeeded(plain.train()));
  const std::vector<std::string> variants[] = {{"train.graph=false"}, {"eval.every=5", "data.workers=3"}};
  for (const std::vector<std::string>& overrides : variants) {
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
  const test::Outcome trained = run.train({"eval.metrics=[top1,top5,recall_at_1]", "train.checkpoint_every=5"});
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
  const test::Outcome outcome = run.train({"device=cpu"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "Resuming from step 5"));
  EXPECT_EQ(run.logged("step").size(), 12);
}

TEST_P(Training, RunsATaskFromTheRegistry) {
  const SmallRun run(device());
  const test::Outcome outcome = run.train(
      {"task=probe", "optimizer={lr: 0.25, momentum: 0, weight_decay: 0}", "schedule=constant", "train.clip_norm=0"},
      with_probe());
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "weight"), 3 * (1 - 0x1p-12));  // each step halves the distance
}

TEST_P(Training, ANonFiniteLossStopsTheRunAndLeavesTheLastGoodCheckpoint) {
  const SmallRun run(device());
  const test::Outcome outcome =
      run.train({"task=probe", "task.nan_at=7", "train.log_every=10", "train.checkpoint_every=4"}, with_probe());
  EXPECT_TRUE(failed(outcome, 1, text("not finite at step 7. The last good checkpoint is {}", run.checkpoint(4))));
  EXPECT_EQ(run.saved_steps(), std::vector<int64_t>{4});
  EXPECT_TRUE(contains(test::read_file(run.output() / "train.log"), "not finite at step 7"));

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
  const test::Outcome outcome = run.train({"task=probe", "task.hoard=512TiB"}, with_probe());
  EXPECT_TRUE(failed(outcome, 1, text("asked for {}", format_bytes(int64_t{1} << 49))));
  EXPECT_TRUE(failed(outcome, 1, "Lower data.batch_size, which is 16."));
  EXPECT_TRUE(failed(run.train({"data.train.classes=1e13", "data.eval=null"}), 1, "lower model.embedding"));
}

TEST_P(Training, AStepMayNotReadTheHost) {
  const SmallRun run(device());
  EXPECT_TRUE(failed(run.train({"task=probe", "task.reads_host=true"}, with_probe()), 1, "could not replay it"));
}

}  // namespace
}  // namespace tessera
