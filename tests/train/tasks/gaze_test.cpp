#include <algorithm>
#include <cmath>

#include <tessera/ops/ops.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/tasks/gaze/episodes.h>

#include "train/support/job.h"

namespace tessera {
namespace {

using test::close;
using test::doubles;
using test::failed;
using test::same;
using test::SmallRun;
using test::succeeded;
using test::Words;
using test::operator+;  // NOLINT(misc-unused-using-decls): it is used through operator syntax

TESSERA_DEVICE_SUITE(Gaze);

const Words small{"task={type: gaze, patch: 2, glimpses: 3, width: 32, samples: 4}",
                  "optimizer={type: adamw, lr: 0.01}"};

/// 4 x 4 patches of 2 pixels. The first patch shows which of the last four holds the class, and the rest are decoys.
/// So two patches tell the class, but only to a policy that chooses the second by the first.
class Signposts : public Dataset {
 public:
  explicit Signposts(bool training) : key_{.seed = training ? 1U : 2U} {}
  std::string source() const override { return "signposts"; }
  int64_t size() const override { return 512; }
  SampleLayout layout() const override { return {{1, 8, 8}}; }
  int64_t classes() const override { return 4; }
  uint64_t fingerprint() const override { return key_.seed; }

  int64_t read(int64_t index, RandomStream& /*random*/, std::span<uint8_t> input) const override {
    RandomStream random(key_, index);
    std::ranges::fill(input, 0);
    int64_t digits[16];
    for (int64_t patch = 0; patch < 16; ++patch) {
      digits[patch] = random.between(0, 3);
      const bool shown = patch == 0 || patch >= 12;
      if (shown) input[(patch / 4 * 2 + digits[patch] / 2) * 8 + patch % 4 * 2 + digits[patch] % 2] = 255;
    }
    return digits[12 + digits[0]];
  }

 private:
  RandomKey key_;
};

Registry with_signposts() {
  Registry registry = builtin_registry();
  registry.datasets.add<SyntheticOptions>("synthetic", "", [](const SyntheticOptions&, const DatasetContext& context) {
    return std::make_shared<Signposts>(context.training);
  });
  return registry;
}

TEST_P(Gaze, LearnsWhereToLookFromWhatItHasSeenAndWhenToStop) {
  const SmallRun run(device());
  const Words recipe{"task.width=64", "task.cost=0.1",   "task.gamma=1",       "task.entropy=0.05",  "data.mean=0",
                     "data.std=0.5",  "train.steps=600", "data.batch_size=32", "train.log_every=100"};
  ASSERT_TRUE(succeeded(run.train(small + recipe, with_signposts())));
  // The best three fixed patches are right 62.5% of the time.
  EXPECT_GT(run.logged("top1", Split::eval).back(), 0.95);
  EXPECT_LT(run.logged("top1_random", Split::eval).back(), 0.5);
  EXPECT_LT(run.logged("patches", Split::eval).back(), 2.5);
}

TEST_P(Gaze, EpisodesTakeNoPatchTwiceAndArePaddedAfterTheyStop) {
  manual_seed(3);
  gaze::Network network({.grid = {1, 2, 2, 1}, .width = 8, .depth = 1, .classes = 2});
  network.to({.device = device()});
  const Tensor embeddings = network.embed(randn({5, 1, 2, 2}, {.device = device()}));
  const gaze::Episodes episodes = gaze::play(network, embeddings, {4, 40, ones({}, embeddings.options())});
  const Tensor taken = sum(episodes.picked, {2});
  EXPECT_TRUE(same(sum(episodes.seen, {2}), taken));
  EXPECT_EQ(min(taken).item(), 1);
  EXPECT_EQ(max(taken).item(), 4);
  const Tensor steps = arange(4, device());
  EXPECT_TRUE(same(episodes.picked, steps < unsqueeze(taken, 2)));
  EXPECT_TRUE(same(episodes.acted, steps <= unsqueeze(taken, 2)));
}

TEST_P(Gaze, TheClassifierSeesOnlyTheChosenPatches) {
  gaze::Network network({.grid = {1, 1, 3, 2}, .width = 16, .depth = 1, .classes = 3});
  const TensorOptions compute{DType::float64, device()};
  network.to(compute);
  const Tensor seen = doubles({0, 1, 0}, {1, 3}).to(device()) > 0;
  const Tensor images = randn({1, 1, 2, 6}, compute);
  const auto scores = [&] { return network.classify(network.embed(images), gazing_positions(seen, 2)); };
  const Tensor before = scores();
  slice(images, 3, 0, 2).fill(9);
  slice(images, 3, 4, 6).fill(9);
  EXPECT_TRUE(same(scores(), before));
  EXPECT_TRUE(close(squeeze(network.score(network.embed(images), unsqueeze(seen, 1)).classes, 1), before, 1e-12));
  slice(images, 3, 3, 4).fill(9);
  EXPECT_FALSE(same(scores(), before));
}

TEST_P(Gaze, AdvantagesSkipPaddingAndSubtractTheGroupsMean) {
  const Tensor rewards = doubles({1, 2, 4, 3, 0, std::nan("")}, {1, 2, 3}).to(device());
  const Tensor acted = doubles({1, 1, 1, 1, 1, 0}, {1, 2, 3}).to(device()) > 0;
  // The returns are 3, 4, 4 and 3, 0.
  EXPECT_TRUE(same(gaze::advantages(rewards, acted, 0.5), doubles({0, 2, 0, 0, -2, 0}, {1, 2, 3})));
}

TEST_P(Gaze, FollowsItsTemperatureAndResumesBitForBit) {
  const SmallRun whole(device());
  const SmallRun resumed(device());
  const Words recipe = small + Words{"precision=fp64", "task.temperature={temp_start: 8, temp_end: 1}"};
  ASSERT_TRUE(succeeded(whole.train(recipe)));
  EXPECT_TRUE(close(slice(doubles(whole.logged("temperature")), 0, 0, 12, 4), doubles({8, 4, 2}), 1e-15));
  ASSERT_TRUE(succeeded(resumed.train(recipe + Words{"train.stop_at=5"})));
  ASSERT_TRUE(succeeded(resumed.train(recipe)));
  const auto weights = [](const SmallRun& run) { return test::read_file(run.checkpoint(12) / "model.safetensors"); };
  EXPECT_EQ(weights(resumed), weights(whole));

  const test::Outcome evaluated = whole.eval({"eval.batch_size=5"});
  ASSERT_TRUE(succeeded(evaluated));
  for (const char* name : {"top1", "top1_random", "patches"}) {
    EXPECT_EQ(test::json_number(evaluated.output, name), whole.logged(name, Split::eval).back()) << name;
  }
}

TEST_P(Gaze, TheSheetFramesEachChosenPatch) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(run.train(small + Words{"precision=fp64", "task.glimpses=1"})));
  const Image sheet = read_image(run.output() / "gaze.png");
  EXPECT_EQ((Shape{sheet.height, sheet.width, sheet.channels}), (Shape{4 + 5 * 116, 4 + 8 * 116, 3}));
  int64_t green = 0;
  int64_t red = 0;
  for (size_t at = 0; at < sheet.pixels.size(); at += 3) {
    green += sheet.pixels[at] < sheet.pixels[at + 1];
    red += sheet.pixels[at] > sheet.pixels[at + 1];
  }
  constexpr int64_t frame = 4 * 27;  // around a patch of 28 pixels a side
  EXPECT_EQ(green + red, 37 * frame);
  EXPECT_DOUBLE_EQ(static_cast<double>(green) / (37 * frame), run.logged("top1", Split::eval).back());
}

TEST_P(Gaze, SeveralRanksMatchOne) {
  SKIP_WITHOUT_MPI();
  // The last evaluation batch has one sample, so one rank gets none.
  const Words recipe =
      small + Words{"precision=fp64", "eval.batch_size=12", "train.log_grad_norms=true", "distributed.share_gpus=true"};
  const SmallRun one(device());
  const SmallRun two(device());
  ASSERT_TRUE(succeeded(one.train(recipe)));
  ASSERT_TRUE(succeeded(test::Job(2, train_command(two, recipe)).finish()));
  for (const char* name : {"loss", "patches", "grad_norm/embedding"}) {
    EXPECT_TRUE(close(doubles(two.logged(name)), doubles(one.logged(name)), 1e-9)) << name;
  }
  for (const char* name : {"top1", "top1_random", "patches"}) {
    EXPECT_EQ(two.logged(name, Split::eval), one.logged(name, Split::eval)) << name;
  }
  EXPECT_EQ(test::read_file(two.output() / "gaze.png"), test::read_file(one.output() / "gaze.png"));
}

TEST(EvaluationLoading, TakesOnePartOfATrainingBatchUnlessTold) {
  const SmallRun run;
  const auto batch_size = [&](const Words& overrides) {
    const RunConfig config = load_run_config(run.config(), Words{"data.batch_size=32"} + overrides);
    return evaluation_loading(Signposts(false), config.evaluation_options(), Device::cpu(), {}).batch_size;
  };
  EXPECT_EQ(batch_size({"train.accumulate=4"}), 8);
  EXPECT_EQ(batch_size({"train.accumulate=4", "eval.batch_size=20"}), 20);
  EXPECT_EQ(batch_size({"eval.batch_size=1000"}), 512);
}

TEST(GazeConfig, NamesWhatDoesNotFit) {
  const auto train = [](const std::string& change) { return SmallRun().train(small + Words{change}); };
  EXPECT_TRUE(failed(train("task.patch=3"), 2, "task.patch: is 3, which does not divide images of 8 by 8 pixels"));
  EXPECT_TRUE(failed(train("task.glimpses=17"), 2, "task.glimpses: is 17, but an image has only 16 patches"));
  EXPECT_TRUE(failed(train("task.temperature.mode=linear"), 2, "exp"));
  EXPECT_TRUE(failed(train("eval.metrics=top5"), 2, "the gaze task measures top1, and not 'top5'"));
  const test::Outcome misspelt = train("eval.best=top5");
  EXPECT_TRUE(failed(misspelt, 2, "is 'top5', but the run measures top1, top1_random"));
  EXPECT_FALSE(test::contains(misspelt.log, "Saved"));
  EXPECT_TRUE(failed(train("data.eval.classes=7"), 2, "gaze needs the training set's classes"));
}

}  // namespace
}  // namespace tessera
