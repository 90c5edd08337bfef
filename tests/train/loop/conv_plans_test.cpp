// The ranks of a job use one engine for each convolution, whatever their caches hold.
#include <cstdlib>

#include <tessera/ops/ops.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/loop/trainer.h>
#include <tessera/train/recipe/run_config.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

/// Chooses engines as a GPU does, each rank its own, and checks that it is given the right one when it asks again.
class ChoosingTask : public Task, nn::Module {
 public:
  struct Options {
    friend void describe(config::Section&, Options&) {}
  };

  explicit ChoosingTask(const TaskContext& context)
      : rank_(context.group.rank()), weight_(add_parameter("weight", zeros({1}))) {
    to(context.compute);
  }

  nn::Module& module() override { return *this; }
  Tensor loss(const Batch&, Meters&) override {
    meet("in training", 0);
    return sum(weight_.value());
  }
  Metrics evaluate(size_t) override {
    if (rank_ > 0) meet("in evaluation", 1);
    return {};
  }

 private:
  void meet(const std::string& problem, int lowest_rank) const {
    if (find_conv_plan(problem).empty()) {
      record_conv_plan(problem, text("engine {}", rank_));
    } else {
      EXPECT_EQ(find_conv_plan(problem), text("engine {}", lowest_rank)) << problem << ", on rank " << rank_;
    }
  }

  int rank_;
  nn::Parameter weight_;
};

/// It starts itself again as a job, which finds the run's config in the environment.
TEST(PlansOfRanks, AreThoseOfTheLowestRankThatMetEach) {
  SKIP_WITHOUT_MPI();
  if (const char* config = std::getenv("TESSERA_TEST_CONFIG")) {
    Registry registry = builtin_registry();
    registry.tasks.add<ChoosingTask::Options>("choose", "For tests.", [](const auto&, const TaskContext& context) {
      return std::make_unique<ChoosingTask>(context);
    });
    train(load_run_config(config, Words{"task=choose", "data.batch_size=12", "eval.every=3"}, registry));
    return;
  }
  const SmallRun run;
  ASSERT_TRUE(succeeded(Job(3, {"env", text("TESSERA_TEST_CONFIG={}", run.config()), this_program(),
                                "--gtest_filter=PlansOfRanks.AreThoseOfTheLowestRankThatMetEach"})
                            .finish()));
  EXPECT_EQ(Checkpoint(run.checkpoint(run.saved_steps().back())).manifest().conv_plans,
            (ConvPlans{{"in training", "engine 0"}, {"in evaluation", "engine 1"}}));
}

TEST(PlansOfRanks, ResumeBitForBitWithACacheForEach) {
  SKIP_WITHOUT_MPI();
  TESSERA_SKIP_WITHOUT_GPU();
  const SmallRun run(Device::cuda());
  const Words large_enough_to_autotune{"model={type: resnet, layers: 18, embedding: 16}",
                                       "precision=bf16",
                                       "data.size=128",
                                       "data.batch_size=32",
                                       "data.eval=null",
                                       "train={steps: 8, checkpoint_every: 4, keep_checkpoints: 2}",
                                       "distributed.share_gpus=true"};
  const auto train_with_new_caches = [&] {
    const TemporaryFolder caches;
    const Words own_cache{"sh", "-c", R"(TESSERA_CACHE_DIR="$0/$OMPI_COMM_WORLD_RANK" exec "$@")", caches.path()};
    return Job(2, own_cache + train_command(run, large_enough_to_autotune)).finish();
  };
  ASSERT_TRUE(succeeded(train_with_new_caches()));
  const std::string unbroken = run.saved_tensors(8);

  std::filesystem::remove_all(run.checkpoint(8));
  const Outcome resumed = train_with_new_caches();
  ASSERT_TRUE(succeeded(resumed));
  EXPECT_TRUE(contains(resumed.log, "Resuming from step 4"));
  EXPECT_TRUE(run.saved_tensors(8) == unbroken);
}

}  // namespace
}  // namespace tessera::test
