#include <cmath>
#include <set>

#include <tessera/core/graph.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/layers.h>
#include <tessera/ops/ops.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/utilities/utilities.h>

#include "train/support/small_run.h"

namespace tessera {
namespace {

using test::close;
using test::doubles;
using test::same;
using test::throws;

TESSERA_DEVICE_SUITE(Utilities);

TEST_P(Utilities, SeedEverythingRestartsEveryGeneratorAndTurnsOnDeterminism) {
  seed_everything(5);
  const Tensor first = rand({9});
  set_deterministic(false);
  set_generator_part(1);
  seed_everything(5);
  EXPECT_TRUE(deterministic());
  EXPECT_TRUE(same(rand({9}, {.device = device()}), first));
  seed_everything(6);
  EXPECT_FALSE(same(rand({9}, {.device = device()}), first));
}

TEST(SeedWorker, RepeatsAndSharesNoNumbers) {
  EXPECT_EQ(seed_worker(1, 2).word(), seed_worker(1, 2).word());
  std::set<uint32_t> words;
  for (RandomStream stream :
       {seed_worker(0, 0), seed_worker(0, 1), seed_worker(1, 0), seed_worker(0, 0, 1), RandomStream({.seed = 0})}) {
    for (int draw = 0; draw < 100; ++draw) words.insert(stream.word());
  }
  EXPECT_EQ(words.size(), 500);
}

TEST_P(Utilities, TheMeterWeighsThePastByWhatIsLeftOfItsWindow) {
  AverageScalarMeter meter(4);
  meter.update({1, 2, 3});
  EXPECT_EQ(std::pair(meter.mean(), meter.size()), std::pair(2.0, int64_t{3}));
  meter.update(doubles({10, 20}).to(device()));
  EXPECT_EQ(std::pair(meter.mean(), meter.size()), std::pair(8.5, int64_t{4}));
  meter.update(zeros({0}, {.device = device()}));
  EXPECT_EQ(std::pair(meter.mean(), meter.size()), std::pair(8.5, int64_t{4}));
  meter.update({1, 2, 3, 4, 5, 6});
  EXPECT_EQ(std::pair(meter.mean(), meter.size()), std::pair(3.5, int64_t{4}));
  meter.clear();
  EXPECT_EQ(std::pair(meter.mean(), meter.size()), std::pair(0.0, int64_t{0}));
  EXPECT_TRUE(throws([] { AverageScalarMeter(0).clear(); }, "the window is 0"));
}

TEST(ScheduledTemperature, FallsGeometricallyAndThenHolds) {
  const TemperatureSchedule schedule{.temp_start = 8, .temp_end = 0.5};
  EXPECT_EQ(scheduled_temperature(0, 100, schedule), 8);
  EXPECT_DOUBLE_EQ(scheduled_temperature(25, 100, schedule), 4);
  EXPECT_EQ(scheduled_temperature(100, 100, schedule), 0.5);
  EXPECT_EQ(scheduled_temperature(250, 100, schedule), 0.5);
  EXPECT_EQ(scheduled_temperature(0, 0, schedule), 0.5);
  EXPECT_TRUE(throws([] { scheduled_temperature(0, 9, {.mode = "linear"}); }, "'linear'. The known modes are: exp"));
  EXPECT_TRUE(throws([] { scheduled_temperature(0, 9, {.temp_end = 0}); }, "must be above 0"));
  EXPECT_TRUE(throws([] { scheduled_temperature(-1, 9, {}); }, "step -1 of 9"));
}

Tensor three_gazes(Device device) { return doubles({0, 1, 0, 1, 0, 0, 0, 0, 1, 1, 1, 0}, {3, 4}).to(device); }

TEST_P(Utilities, GazingPositionsListTheOnesOfAMaskOfAnyType) {
  const Tensor expected = doubles({1, 3, -1, -1, -1, -1, 0, 1, 2}, {3, 3});
  for (const DType dtype :
       {DType::float32, DType::float64, DType::bfloat16, DType::int32, DType::int64, DType::uint8, DType::boolean}) {
    const Gazing gazing = gazing_positions(transpose(transpose(three_gazes(device())).contiguous()).to(dtype));
    EXPECT_TRUE(same(gazing.positions, expected));
    EXPECT_EQ(gazing.padded.dtype(), DType::boolean);
    EXPECT_TRUE(same(gazing.padded, expected < 0));
    EXPECT_TRUE(same(gazing_mask(gazing.positions, 4), three_gazes(device())));
  }
}

TEST_P(Utilities, GazingAtNothingStillGivesBothTensors) {
  for (const Shape& shape : {Shape{2, 5}, {0, 5}, {2, 0}}) {
    const Gazing gazing = gazing_positions(zeros(shape, {.device = device()}));
    EXPECT_EQ(gazing.positions.shape(), (Shape{shape[0], 0}));
    EXPECT_EQ(gazing.padded.shape(), (Shape{shape[0], 0}));
    EXPECT_TRUE(same(gazing_mask(gazing.positions, shape[1]), zeros(shape)));
  }
}

TEST_P(Utilities, AGraphReplaysGazingPositionsOfAGivenWidth) {
  const Tensor mask = zeros({3, 4}, {.device = device()});
  const Tensor positions = empty({3, 4}, {DType::int64, device()});
  Graph graph(device(), [&] { positions.copy_from(gazing_positions(mask, 4).positions); });
  for (int run = 0; run < 4; ++run) graph.run();
  mask.copy_from(three_gazes(device()));
  graph.run();
  EXPECT_TRUE(same(positions, doubles({1, 3, -1, -1, -1, -1, -1, -1, 0, 1, 2, -1}, {3, 4})));
}

TEST_P(Utilities, GazingRefusesWhatDoesNotFit) {
  const Tensor mask = three_gazes(device());
  EXPECT_TRUE(throws([&] { gazing_positions(mask, 2).positions.to_vector<int64_t>(); }, "but the width is 2"));
  EXPECT_TRUE(throws([&] { gazing_mask(gazing_positions(mask).positions, 3).to_vector<int64_t>(); },
                     "the position 3 is outside [0, 3)"));
  EXPECT_TRUE(throws([&] { gazing_positions(flatten(mask)); }, "the mask needs 2 axes"));
  EXPECT_TRUE(throws([&] { gazing_mask(mask, 4); }, "needs int64 positions"));
}

TEST_P(Utilities, UnNormalizeRestoresEachChannelAndClamps) {
  const Tensor original = doubles({-1, 1, -4, 0.5}, {2, 1, 2});
  const Tensor x = original.to(device()).clone();
  const Tensor plain = doubles({0.25, 0.75, 0, 1}, {2, 1, 2});
  const std::vector<double> mean{0.5, 0.8};
  const std::vector<double> deviation{0.25, 0.5};
  EXPECT_TRUE(close(UnNormalize(mean, deviation)(x), plain, 1e-15));
  EXPECT_TRUE(close(UnNormalize(mean, deviation)(expand(x, {3, 2, 1, 2})), expand(plain, {3, 2, 1, 2}), 1e-15));
  EXPECT_TRUE(close(UnNormalize(mean, deviation, 1.0 / 255 + 5e-7)(x), plain, 1e-15));
  EXPECT_TRUE(close(UnNormalize(mean, deviation, 1 / 127.5)(x), doubles({0.625, 0.875, 0, 1}, {2, 1, 2}), 1e-15));
  EXPECT_TRUE(same(x, original));
  EXPECT_TRUE(throws([&] { UnNormalize({0, 0, 0}, {1})(x); }, "3 means and 1 deviations for 2 channels"));
  EXPECT_TRUE(throws([&] { UnNormalize({0}, {1})(flatten(x)); }, "needs [C, H, W] or [B, C, H, W]"));
}

Metrics grad_norms_of(const nn::Module& module) {
  Metrics logged;
  log_grad_norms(module, [&](const Metrics& norms) { logged = norms; }, "g/");
  return logged;
}

TEST_P(Utilities, GradientNormsGoToTheSinkByName) {
  nn::Linear layer(2, 1);
  layer.to({DType::float64, device()});
  EXPECT_EQ(grad_norms_of(layer), Metrics{});
  sum(layer(doubles({3, 4}, {1, 2}).to(device()))).backward();
  EXPECT_EQ(grad_norms_of(layer), (Metrics{{"g/bias", 1}, {"g/weight", 5}}));
  suppress_metrics();
  const Metrics suppressed = grad_norms_of(layer);
  suppress_metrics(false);
  EXPECT_EQ(suppressed, Metrics{});
  layer.bias().set_trainable(false);
  EXPECT_EQ(grad_norms_of(layer), (Metrics{{"g/weight", 5}}));
}

TEST_P(Utilities, AFactoredGradientHasANormAndStaysFactored) {
  const TensorOptions compute{DType::float64, device()};
  const nn::DistributedClassifier head({.classes = 7, .features = 4, .compute = compute});
  head.classify(randn({3, 4}, compute), arange(3, device())).loss.backward();
  const double norm = grad_norms_of(head).at("g/weight");
  const nn::Parameter weight = head.parameters().front();
  EXPECT_EQ(leaf_gradient(weight.value()).factors.size(), 1);
  EXPECT_TRUE(close(doubles({norm}, {}), sqrt(sum(square(weight.grad()))), 1e-12));
}

TEST_P(Utilities, TheTrainerLogsGradientNormsWithoutChangingTheRun) {
  const test::SmallRun plain(device());
  const test::SmallRun logging(device());
  ASSERT_TRUE(test::succeeded(plain.train()));
  const test::Outcome outcome = logging.train({"train.log_grad_norms=true"});
  ASSERT_TRUE(test::succeeded(outcome));
  for (const char* name : {"grad_norm/model.conv1.weight", "grad_norm/head.weight"}) {
    const std::vector<double> norms = logging.logged(name);
    EXPECT_EQ(std::set(norms.begin(), norms.end()).size(), 12) << name;
  }
  EXPECT_EQ(logging.saved_tensors(12), plain.saved_tensors(12));
  EXPECT_FALSE(test::contains(outcome.log, "grad_norm"));
  EXPECT_FALSE(test::contains(test::read_file(plain.output() / "metrics.jsonl"), "grad_norm"));
}

TEST(DumpConfig, WritesEveryDefaultInAFileThatLoadsAgain) {
  const test::SmallRun run;
  const RunConfig config = load_run_config(run.config());
  const std::filesystem::path folder = run.scratch().path() / "new/folder";
  EXPECT_FALSE(has_dumped_config(folder));
  dump_config(config.resolved, folder);
  EXPECT_TRUE(has_dumped_config(folder));
  EXPECT_TRUE(test::contains(test::read_file(folder / "config.yaml"), "keep_checkpoints: 3"));
  EXPECT_EQ(config::to_yaml(load_run_config(folder / "config.yaml").resolved), config::to_yaml(config.resolved));
  EXPECT_TRUE(throws([&] { dump_config(config.resolved, run.config()); }, "cannot create the folder"));
}

TEST(PickOptions, KeepsOnlyTheKeysThatTheConfigHas) {
  const config::Node config = config::parse_yaml("{seed: 3, data: {train: {path: here}}, train: {steps: null}}", {});
  const auto picked = pick_options(config, {{"seed", "", "seed"},
                                            {"folder", "data.train", "path"},
                                            {"no key", "data", "size"},
                                            {"no section", "model.head", "type"},
                                            {"not a section", "seed", "type"},
                                            {"no value", "train", "steps"}});
  EXPECT_EQ(picked.size(), 2);
  EXPECT_EQ(picked.at("seed").value, "3");
  EXPECT_EQ(picked.at("folder").value, "here");
}

TEST_P(Utilities, ABatchMovesEveryTensorAtAnyDepth) {
  const Batch inner{.labels = arange(2), .extras = {{"mask", ones({2, 3})}}};
  const Batch batch{.inputs = rand({2, 4}), .labels = arange(2), .nested = {Batch{.nested = {inner}}}};
  const Batch moved = batch.to(device());
  const Batch& moved_inner = moved.nested.at(0).nested.at(0);
  for (const auto& [after, before] : {std::pair(moved.inputs, batch.inputs),
                                      {moved.labels, batch.labels},
                                      {moved_inner.labels, inner.labels},
                                      {moved_inner.extras.at("mask"), inner.extras.at("mask")}}) {
    EXPECT_EQ(after.device(), device());
    EXPECT_EQ(before.device(), Device::cpu());
    EXPECT_TRUE(same(after, before));
  }
  EXPECT_FALSE(moved_inner.inputs.defined());
}

TEST(UnwrapModel, LooksInsideAWrapperAndLeavesOtherModules) {
  const auto layer = std::make_shared<nn::Linear>(2, 2);
  nn::DataParallel wrapper(layer, Group());
  EXPECT_EQ(&unwrap_model(wrapper), layer.get());
  EXPECT_EQ(&unwrap_model(std::as_const(wrapper)), layer.get());
  EXPECT_EQ(&unwrap_model(*layer), layer.get());
}

}  // namespace
}  // namespace tessera
