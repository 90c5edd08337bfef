// The trainer under mpirun. A run in this process is the single rank that the others must match.
#include <csignal>
#include <cstdlib>

#include <tessera/core/threads.h>
#include <tessera/ops/ops.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/loop/trainer.h>
#include <tessera/train/recipe/run_config.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// 20 steps that any of 1 to 4 ranks can make. The gradient is clipped, and the 9 classes split unevenly.
const Words exact{"precision=fp64",
                  "model.sync_bn=true",
                  "data.batch_size=24",
                  "data.train.classes=9",
                  "train.steps=20",
                  "train.clip_norm=1",
                  "eval.metrics=[top1,top5,recall_at_1]",
                  "distributed.share_gpus=true"};
const Words endless{"train.steps=1e9", "train.log_every=5", "data.batch_size=12", "distributed.share_gpus=true"};

Outcome train_on(int ranks, const SmallRun& run, const Words& overrides) {
  return Job(ranks, train_command(run, overrides)).finish();
}

/// Weights and optimiser state, with the shards joined.
TensorMap saved_state(const fs::path& checkpoint) {
  TensorMap all = load_safetensors(checkpoint / "model.safetensors");
  all.merge(load_safetensors(checkpoint / "optimizer.safetensors"));
  const auto shard = [&](int rank) { return checkpoint / text("shard-{}.safetensors", rank); };
  for (int rank = 0; fs::exists(shard(rank)); ++rank) {
    for (const auto& [name, rows] : load_safetensors(shard(rank))) {
      all[name] = rank == 0 ? rows : concatenate({all[name], rows});
    }
  }
  return all;
}

void expect_same_run(const SmallRun& actual, const SmallRun& expected, double tolerance) {
  EXPECT_TRUE(close(from_values(actual.logged("loss")), from_values(expected.logged("loss")), tolerance));
  const int64_t step = expected.saved_steps().back();
  const TensorMap state = saved_state(actual.checkpoint(step));
  for (const auto& [name, tensor] : saved_state(expected.checkpoint(step))) {
    EXPECT_TRUE(close(state.at(name), tensor, tolerance)) << name;
  }
}

void expect_agreement(Device device, const Words& recipe, const std::vector<int>& rank_counts, double tolerance) {
  const SmallRun alone(device);
  const Outcome expected = alone.train(recipe);
  ASSERT_TRUE(succeeded(expected));
  for (const int ranks : rank_counts) {
    SCOPED_TRACE(text("{} ranks", ranks));
    const SmallRun run(device);
    const Outcome outcome = train_on(ranks, run, recipe);
    ASSERT_TRUE(succeeded(outcome));
    expect_same_run(run, alone, tolerance);
    EXPECT_EQ(outcome.output, expected.output);
    EXPECT_EQ(run.logged("top1"), alone.logged("top1"));
  }
}

TESSERA_DEVICE_SUITE(Ranks);

TEST_P(Ranks, CheckpointedTransformersDropWhatOneProcessDrops) {
  SKIP_WITHOUT_MPI();
  for (const char* model : {"model={type: vit, layer_scale: true, registers: 1, pool: mean}",
                            "model={type: face_vit, token_dropout: 0.3}"}) {
    SCOPED_TRACE(model);
    const Words small{"model={width: 8, depth: 3, heads: 2, patch: 2, embedding: 8, stochastic_depth: 0.5}",
                      "model.checkpoint_activations=true",
                      "train.accumulate=2",
                      "train.steps=6",
                      "train.average=0.9",
                      "model.freeze_for=2"};
    expect_agreement(device(), Words{model} + exact + small, {3}, 1e-9);
  }
}

TEST_P(Ranks, ComputeWhatOneProcessDoes) {
  SKIP_WITHOUT_MPI();
  expect_agreement(device(), exact, device().is_cuda() ? std::vector{2, 3} : std::vector{2, 3, 4}, 1e-9);
}

TEST_P(Ranks, AgreeInFloat32) {
  SKIP_WITHOUT_MPI();
  expect_agreement(device(), exact + Words{"precision=fp32", "train.steps=3"}, {2, 3}, 1e-4);
}

TEST_P(Ranks, AgreeOnPartialFc) {
  SKIP_WITHOUT_MPI();
  expect_agreement(device(), exact + Words{"data.train.classes=61", "head.sample_rate=0.3", "head.label_smoothing=0.1"},
                   device().is_cuda() ? std::vector{2} : std::vector{2, 3, 4}, 1e-9);
}

TEST_P(Ranks, ContinueARunThatOtherRanksSaved) {
  SKIP_WITHOUT_MPI();
  const SmallRun unbroken(device());
  ASSERT_TRUE(succeeded(unbroken.train(exact)));
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(train_on(3, run, exact + Words{"train.stop_at=7"})));
  EXPECT_EQ(load_safetensors(run.checkpoint(7) / "shard-2.safetensors").at("head.weight").shape(), (Shape{3, 16}));
  fs::copy(run.output(), run.scratch().path() / "saved", fs::copy_options::recursive);

  ASSERT_TRUE(succeeded(train_on(2, run, exact)));
  expect_same_run(run, unbroken, 1e-9);

  fs::remove_all(run.output());
  fs::rename(run.scratch().path() / "saved", run.output());
  ASSERT_TRUE(succeeded(run.train(exact + Words{"device=cpu"})));
  expect_same_run(run, unbroken, 1e-9);
}

TEST_P(Ranks, TimeOutWhenOneStalls) {
  SKIP_WITHOUT_MPI();
  const SmallRun run(device());
  Job job(2, train_command(run,
                           endless + Words{device().is_cuda() ? "distributed.timeout=10s" : "distributed.timeout=4s"}));
  job.await("step 5/");
  job.signal_rank(1, SIGSTOP);
  const Outcome outcome = job.finish();
  EXPECT_EQ(outcome.status, 1);
  ASSERT_FALSE(outcome.errors.empty()) << outcome.log;
  const std::string& error = outcome.errors.front();
  EXPECT_TRUE(error.starts_with("rank 0: all_") || error.starts_with("rank 0: reduce_scatter")) << error;
  EXPECT_TRUE(contains(error, "timed out after"));
}

TEST(RanksOnGpus, NeedLeaveToShareOne) {
  SKIP_WITHOUT_MPI();
  TESSERA_SKIP_WITHOUT_GPU();
  const int ranks = cuda_support().devices + 1;
  EXPECT_TRUE(failed(train_on(ranks, SmallRun(Device::cuda()), {}), 2, "set distributed.share_gpus=true"));
}

class Jobs : public ::testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_MPI(); }

  /// The overrides that train on each rank's own folder "images-N".
  Words own_images() const {
    return {"data.eval=null", "data.train.type=folder",
            text("data.train.path={}/images-${{env:OMPI_COMM_WORLD_RANK}}", run.scratch().path())};
  }

  SmallRun run;
};

TEST_F(Jobs, AgreeWhenTheyAccumulate) {
  expect_agreement(Device::cpu(), exact + Words{"train.accumulate=2", "head.sub_centers=2"}, {2, 3}, 1e-9);
  expect_agreement(Device::cpu(),
                   exact + Words{"train.accumulate=2", "head={type: fc, sample_rate: 0.3}", "data.train.classes=61"},
                   {4}, 1e-9);
}

TEST_F(Jobs, AgreeWithTenClassesOnEightRanks) {
  expect_agreement(Device::cpu(), exact + Words{"data.train.classes=10"}, {8}, 1e-9);
}

TEST_F(Jobs, WithoutSyncBnEvaluateWhatTheySave) {
  const Outcome trained =
      train_on(2, run, {"precision=fp64", "eval.metrics=[top1,top5,recall_at_1]", "data.eval.samples=301"});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_EQ(run.eval().output, trained.output);
  // The last batch has one sample, so two ranks get none.
  EXPECT_EQ(Job(3, eval_command(run, {"eval.batch_size=20"})).finish().output, trained.output);
}

TEST_F(Jobs, SearchAGalleryAndKeepTheBestForOneProcessToUse) {
  ASSERT_TRUE(succeeded(train_on(2, run,
                                 {"data.eval.gallery={type: synthetic, classes: 5, samples: 23, noise: 0.7}",
                                  "eval={metrics: [top1, recall_at_2, map], every: 4, best: map, lowest_is_best: true}",
                                  "train.keep_checkpoints=1"})));
  const std::vector<double> figures = run.logged("map", Split::eval);
  const auto best = std::ranges::min_element(figures) - figures.begin();
  const Outcome alone = run.eval();
  EXPECT_EQ(json_number(alone.output, "step"), 4 * (best + 1));
  EXPECT_EQ(json_number(alone.output, "unmatched_queries"), 6);
  for (const char* name : {"top1", "recall_at_2", "map"}) {
    EXPECT_EQ(json_number(alone.output, name), run.logged(name, Split::eval)[best]) << name;
  }

  const std::string image = run.scratch().write("grey.pgm", "P5 1 1 255\nx");
  const Outcome predicted = run_command({"predict", run.output(), image, "--top", "9"});
  EXPECT_EQ(std::ranges::count(predicted.output, '\n'), 1 + 6) << "the classes of both shards";
  Words command = eval_command(run, {image});
  command[1] = "predict";
  EXPECT_TRUE(failed(Job(2, command).finish(), 2, "run it without mpirun"));
}

TEST_F(Jobs, ResumeBitForBitAndSpeakOnce) {
  const SmallRun unbroken;
  ASSERT_TRUE(succeeded(train_on(2, unbroken, {})));
  ASSERT_TRUE(succeeded(train_on(2, run, {"train.stop_at=6", "train.checkpoint_every=3"})));
  fs::resize_file(run.checkpoint(6) / "shard-1.safetensors", 100);  // which rank 1 checks
  const Outcome evaluation = Job(2, eval_command(run, {})).finish();
  ASSERT_TRUE(succeeded(evaluation));
  EXPECT_EQ(json_number(evaluation.output, "step"), 3);

  const Outcome outcome = train_on(2, run, {});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "shard-1.safetensors: it has 100 bytes"));
  EXPECT_TRUE(contains(outcome.log, "Resuming from step 3"));
  EXPECT_EQ(outcome.log.find("step 12/12"), outcome.log.rfind("step 12/12"));
  expect_same_run(run, unbroken, 0);
}

TEST_F(Jobs, StartFromTheWeightsOfOtherRanks) {
  ASSERT_TRUE(succeeded(train_on(3, run, exact)));
  const Words start = exact + Words{text("train.init_from={}", run.output()), "data.train.classes=11"};
  expect_agreement(Device::cpu(), start, {2}, 1e-9);
}

/// Starts or resumes the endless run, has `send` signal it, and expects it to have saved a later step.
void expect_saved_exit(const SmallRun& run, const Words& overrides, const std::function<void(const Job&)>& send) {
  const int64_t earlier = std::filesystem::exists(run.output()) ? run.saved_steps().back() : 0;
  Job job(3, train_command(run, overrides));
  job.await("samples/s");
  send(job);
  const Outcome outcome = job.finish();
  ASSERT_EQ(outcome.status, 75) << outcome.log;
  EXPECT_GT(run.saved_steps().back(), earlier);
  EXPECT_EQ(json_number(outcome.output, "step"), run.saved_steps().back());
}

TEST_F(Jobs, SaveAndExitWith75OnASignalToOneRankOrAll) {
  expect_saved_exit(run, endless, [](const Job& job) { job.signal_rank(2, SIGTERM); });
  expect_saved_exit(run, endless, [](const Job& job) {
    for (int rank = 0; rank < 3; ++rank) job.signal_rank(rank, SIGUSR1);
  });
}

TEST_F(Jobs, SaveAndExitWith75OnASignalToTheLauncher) {
  Job shell(1, {"sh", "-c", "trap 'exit 75' USR1; echo ready >&2; sleep 5 & wait"});
  shell.await("ready");
  shell.signal_launcher(SIGUSR1);
  if (shell.finish().status == 0) GTEST_SKIP() << "this mpirun does not pass SIGUSR1 on, even to a shell";
  expect_saved_exit(run, endless, [](const Job& job) { job.signal_launcher(SIGUSR1); });
}

TEST_F(Jobs, AgreeOnWhatTheirClocksDecide) {
  const Outcome outcome = train_on(3, run,
                                   endless + Words{"train.max_time=1s", "train.log_every=0.01s",
                                                   "train.checkpoint_every=0.03s", "eval.every=0.05s"});
  ASSERT_EQ(outcome.status, 75) << outcome.log;
  EXPECT_TRUE(contains(outcome.log, text("Interrupted at step {} ", run.saved_steps().back())));
}

TEST_F(Jobs, EndWhenARankMeetsABadFile) {
  run.write_images("images-0", {"ant", "bee"});
  run.write_images("images-1", {"ant", "bee"});
  for (int image = 0; image < 8; ++image) run.scratch().write(text("images-1/bee/{}.pgm", image), "P5 8 8 255\nshort");
  EXPECT_TRUE(failed(train_on(2, run, own_images()), 2, text("rank 1: {}/images-1/bee/", run.scratch().path())));
}

TEST_F(Jobs, EndWhenARankIsKilled) {
  Job job(3, train_command(run, endless));
  job.await("step 5/");
  job.signal_rank(1, SIGKILL);
  EXPECT_NE(job.finish().status, 0);
}

TEST_F(Jobs, ShowAnErrorOfAllRanksOnce) {
  EXPECT_TRUE(failed(train_on(3, run, {"head.margn=1"}), 2, "every rank: command line: unknown key 'head.margn'"));
  EXPECT_TRUE(failed(train_on(2, run, {"optimizer.lr=1e38", "train.clip_norm=0"}), 1,
                     "every rank: the loss or a gradient is not finite"));
}

TEST_F(Jobs, RefuseRanksThatDiffer) {
  EXPECT_TRUE(failed(train_on(2, run, {"seed=${env:OMPI_COMM_WORLD_RANK}"}), 2,
                     "different configs: seed is 0 on rank 0, but 1 on rank 1"));
  EXPECT_TRUE(failed(train_on(2, run, {"eval.every=${env:OMPI_COMM_WORLD_RANK}"}), 2, "different configs: eval.every"));

  run.write_images("images-0", {"ant", "bee"});
  EXPECT_TRUE(failed(train_on(2, run, own_images()), 2, "rank 1: command line: data.train.path: "));
  run.write_images("images-1", {"ant", "cat"});
  EXPECT_TRUE(failed(train_on(2, run, own_images()), 2, "different data: data.train is 16 samples in 2 classes"));
  EXPECT_FALSE(fs::exists(run.output()));
}

TEST_F(Jobs, RefuseWhatDoesNotSplit) {
  EXPECT_TRUE(failed(train_on(3, run, {}), 2, "data.batch_size: is 16, which does not divide among 3 ranks"));
  EXPECT_TRUE(
      failed(train_on(4, run, {"data.train.classes=3"}), 2, "has 3 classes, but each of the 4 ranks needs one"));
  EXPECT_TRUE(failed(train_on(2, run, {"data.batch_size=2"}), 2, "unless model.sync_bn is set"));
  EXPECT_FALSE(fs::exists(run.output() / "metrics.jsonl"));
}

TEST_F(Jobs, RefuseTasksThatCannotFindEachOther) {
  const Words srun_without_mpi{"env", "-u", "OMPI_COMM_WORLD_SIZE", "-u", "PMIX_RANK", "SLURM_STEP_NUM_TASKS=2"};
  const Outcome outcome = Job(2, srun_without_mpi + train_command(run, {})).finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_TRUE(contains(outcome.log, "each sees a world of one"));
  EXPECT_FALSE(fs::exists(run.output()));
}

TEST_F(Jobs, WarnOfRanksBoundToOneCore) {
  if (usable_cores() < 2) GTEST_SKIP() << "there is only one core";
  const Outcome outcome = Job(1, train_command(run, {"train.steps=1"}), "hwthread").finish();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "Give mpirun --bind-to none"));
}

/// Pulls a weight towards the mean of the labels that it is given. Only rank 0 has a figure to report.
class MeanLabelTask : public Task, nn::Module {
 public:
  struct Options {
    friend void describe(config::Section&, Options&) {}
  };

  explicit MeanLabelTask(const TaskContext& context)
      : rank_(context.group.rank()), weight_(add_parameter("weight", zeros({1}))) {
    to(context.compute);
  }

  nn::Module& module() override { return *this; }
  Tensor loss(const Batch& batch, Meters&) override {
    return mean(square(weight_.value() - batch.labels.to(DType::float64)));
  }
  Metrics evaluate(size_t) override { return rank_ == 0 ? Metrics{{"weight", weight_.master().item()}} : Metrics{}; }

 private:
  int rank_;
  nn::Parameter weight_;
};

/// It starts itself again as a job, which finds the run's config in the environment.
TEST_F(Jobs, AverageTheLossOfAUsersTask) {
  Registry registry = builtin_registry();
  registry.tasks.add<MeanLabelTask::Options>("mean", "For tests.", [](const auto&, const TaskContext& context) {
    return std::make_unique<MeanLabelTask>(context);
  });
  const Words recipe{"task=mean", "precision=fp64", "train.clip_norm=0", "eval={every: 3, best: weight}",
                     "distributed.timeout=20s"};
  if (const char* config = std::getenv("TESSERA_TEST_CONFIG")) {
    EXPECT_FALSE(train(load_run_config(config, recipe + Words{"train.accumulate=4"}, registry)).interrupted);
    return;
  }
  ASSERT_TRUE(succeeded(Job(2, {"env", text("TESSERA_TEST_CONFIG={}", run.config()), this_program(),
                                "--gtest_filter=Jobs.AverageTheLossOfAUsersTask"})
                            .finish()));
  const SmallRun alone;
  ASSERT_TRUE(succeeded(alone.train(recipe, registry)));
  expect_same_run(run, alone, 1e-12);
  EXPECT_EQ(CheckpointStore(run.output() / "checkpoints").best().value().step,
            CheckpointStore(alone.output() / "checkpoints").best().value().step);
}

}  // namespace
}  // namespace tessera::test
