#include <tessera/ops/ops.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

/// Overrides that make one step, which changes no weight, on 8 images of each of `classes`.
Words still_run_on(const SmallRun& run, const Words& classes) {
  return {"data.train=" + run.write_images("images", classes), "data.eval=null", "train.steps=1", "optimizer.lr=0"};
}

Tensor saved(const SmallRun& run, const std::string& file, const std::string& name) {
  return SafetensorsFile(run.checkpoint(1) / (file + ".safetensors")).read(name);
}

TESSERA_DEVICE_SUITE(InitFrom);

TEST_P(InitFrom, KeepsClassRowsByName) {
  const SmallRun old;
  ASSERT_TRUE(
      succeeded(old.train(still_run_on(old, {"a", "c", "d", "e", "x"}) + Words{"seed=1", "head.sample_rate=0.5"})));

  const SmallRun fresh(device());
  ASSERT_TRUE(succeeded(fresh.train(still_run_on(fresh, {"a", "b", "c", "d", "x", "y"}))));
  const SmallRun run(device());
  const Outcome outcome =
      run.train(still_run_on(run, {"a", "b", "c", "d", "x", "y"}) + Words{text("train.init_from={}", old.output())});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "4 classes kept, 2 new, 1 dropped"));

  const Tensor both = concatenate({saved(old, "shard-0", "head.weight"), saved(fresh, "shard-0", "head.weight")});
  EXPECT_TRUE(
      same(saved(run, "shard-0", "head.weight"), index_select(both, 0, from_values<int64_t>({0, 6, 1, 2, 4, 10}))));
  EXPECT_TRUE(same(saved(run, "model", "model.fc.weight"), saved(old, "model", "model.fc.weight")));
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

TEST(FirstWeights, OfAModelWithoutClassRowsDropNoClass) {
  const Words gaze{"task={type: gaze, patch: 2, glimpses: 2, width: 8}", "train.steps=1"};
  const SmallRun old;
  ASSERT_TRUE(succeeded(old.train(gaze)));
  const Outcome outcome = SmallRun().train(gaze + Words{text("train.init_from={}", old.output())});
  EXPECT_TRUE(contains(outcome.log, text("Starting from {}\n", old.checkpoint(1))));
}

}  // namespace
}  // namespace tessera::test
