// The head's kernels for Hopper, against the cuBLASLt path and against wider types. On another GPU both paths are one.
#include <cmath>

#include <tessera/core/allocator.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/margin/update.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

class HopperHead : public ::testing::Test {
 protected:
  void SetUp() override { TESSERA_SKIP_WITHOUT_GPU(); }

  static TensorOptions on_gpu(DType dtype = DType::float32) { return {dtype, Device::cuda()}; }

  /// From -1, which is ignored.
  static Tensor draw_labels(int64_t samples, int64_t classes) {
    return (rand({samples}, on_gpu(DType::float64)) * static_cast<double>(classes + 1)).to(DType::int64) - 1;
  }
};

constexpr nn::SgdOptions sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4};

struct Training {
  int64_t samples;
  nn::ClassifierOptions options;
  int64_t micro_batches = 1;
  bool adamw = false;

  /// After two steps: the loss, the features' gradient, the optimiser's moments and how far the weight has moved.
  std::map<std::string, Tensor> run(DType dtype, bool hopper_kernels, const Tensor& labels) const {
    nn::ClassifierOptions chosen = options;
    chosen.compute = {dtype, Device::cuda()};
    chosen.head.hopper_kernels = hopper_kernels;
    // Other cards round each cosine, which grows as 1 / √D. So that narrow rows' logits are as exact as wider ones':
    if (!kernel::is_hopper(Device::cuda())) chosen.head.scale *= std::min(std::sqrt(options.features / 256.), 1.);
    const nn::DistributedClassifier head(chosen);
    const Tensor weight = head.weight().master();
    const Tensor start = weight.clone();
    std::unique_ptr<nn::Optimizer> optimizer = std::make_unique<nn::Sgd>(head, sgd);
    if (adamw) optimizer = std::make_unique<nn::AdamW>(head, nn::AdamWOptions{.lr = 0.05, .eps = 1});
    manual_seed(1);
    std::map<std::string, Tensor> results;
    for (int step = 0; step < 2; ++step) {
      for (int64_t part = 0; part < micro_batches; ++part) {
        const Tensor x = randn({samples - part, options.features}, {.device = Device::cuda()});
        const Tensor loss = head.classify(x.set_requires_grad(), slice(labels, 0, part, samples)).loss;
        loss.backward();
        results = {{"loss", loss.detach()}, {"gradient", x.grad()}};
      }
      optimizer->step();
      optimizer->zero_grad();
    }
    if (dtype == DType::bfloat16 && options.head.kind == HeadKind::arcface) {
      const Tensor copy = empty_unit_rows(weight);
      write_unit_rows(copy, weight);
      EXPECT_TRUE(same(head.weight().compute_copy(), copy));
    }
    for (const auto& [name, state] : optimizer->state()) {
      if (state.rank() > 0) results[name] = state.to(DType::float32);
    }
    results["movement"] = weight.to(DType::float32) - start.to(DType::float32);
    return results;
  }

  void check(const Tensor& labels) const {
    SCOPED_TRACE(text("B = {}, C = {}, D = {}", samples, options.classes, options.features));
    const auto tuned = run(DType::bfloat16, true, labels);
    const auto again = run(DType::bfloat16, true, labels);
    const auto library = run(DType::bfloat16, false, labels);
    const auto exact = run(DType::float32, false, labels);
    for (const auto& [name, result] : tuned) {
      const double size = std::max(max(abs(exact.at(name))).item(), 1e-20);
      const auto distance = [&](const auto& other) { return max(abs(result - other.at(name))).item() / size; };
      EXPECT_LE(distance(library), 0.03) << name;
      if (options.sub_centers == 1) {  // else rounding may choose another centre
        EXPECT_LE(distance(exact), 0.02) << name;
      }
      EXPECT_TRUE(same(again.at(name), result)) << name;
    }
  }
};

/// Samples, classes and features.
class HopperHeadSizes : public HopperHead, public ::testing::WithParamInterface<Shape> {};

TEST_P(HopperHeadSizes, AgreeWithTheOtherPaths) {
  const Shape& size = GetParam();
  Training{size[0], {.classes = size[1], .features = size[2]}}.check(draw_labels(size[0], size[1]));
}

INSTANTIATE_TEST_SUITE_P(AroundTileEdges, HopperHeadSizes,
                         ::testing::ValuesIn(std::vector<Shape>{{3, 2, 512},
                                                                {64, 63, 512},
                                                                {65, 129, 264},
                                                                {128, 128, 384},
                                                                {129, 257, 512},
                                                                {256, 9001, 504},
                                                                {300, 1000, 512},
                                                                {1024, 40'000, 512},
                                                                {2100, 20'001, 512}}));
INSTANTIATE_TEST_SUITE_P(AtEveryWidth, HopperHeadSizes,
                         ::testing::ValuesIn(std::vector<Shape>{{70, 131, 64},
                                                                {257, 40'001, 128},
                                                                {130, 999, 136},
                                                                {512, 20'001, 256},
                                                                {100, 3001, 520},
                                                                {256, 20'003, 768},
                                                                {33, 21, 776},
                                                                {250, 20'005, 1024}}));

/// The width of the rows.
class HopperHeadOptions : public HopperHead, public ::testing::WithParamInterface<int64_t> {};

TEST_P(HopperHeadOptions, AgreeWithTheOtherPaths) {
  constexpr int64_t classes = 30'000;
  constexpr int64_t little = 8 << 20;
  constexpr DType narrow = DType::bfloat16;
  const std::vector<Training> variants{
      {.options = {.head = {.workspace = little}}},
      {.options = {.sample_rate = 0.3}},
      {.options = {.head = {.workspace = little}, .sample_rate = 0.5}},
      {.options = {.head = {.kind = HeadKind::fc}}},
      {.options = {.head = {.kind = HeadKind::fc, .label_smoothing = 0.1}}, .micro_batches = 3},
      {.options = {.head = {.kind = HeadKind::fc}, .sample_rate = 0.5}},
      {.options = {.head = {.kind = HeadKind::fc, .label_smoothing = 0.2, .workspace = little}, .sample_rate = 0.5}},
      {.options = {.head = {.label_smoothing = 0.1}}},
      {.options = {.head = {.scale = 80}}},
      {.options = {.sub_centers = 2}},
      {.options = {.head = {.workspace = little}, .sub_centers = 3}},
      {.options = {.head = {.label_smoothing = 0.1}, .sub_centers = 2}},
      {.options = {.storage = narrow}},
      {.options = {.head = {.label_smoothing = 0.1, .workspace = little}, .storage = narrow}, .micro_batches = 2},
      {.options = {.sub_centers = 3, .storage = narrow}},
      {.options = {.sample_rate = 0.3, .storage = narrow}, .adamw = true},
      {.adamw = true},
      {.micro_batches = 3},
      {.options = {.storage = narrow}, .micro_batches = 17}};
  for (size_t i = 0; i < variants.size(); ++i) {
    SCOPED_TRACE(text("variant {}", i));
    Training training = variants[i];
    training.samples = 200;
    training.options.classes = classes;
    training.options.features = GetParam();
    if (training.options.storage == narrow) {
      training.options.init_std = 0.003;  // to move by many last places
      // The other path rounds these rows twice, which moves a cosine by about 2^-9 / √D. So the logits move alike.
      training.options.head.scale *= std::min(std::sqrt(GetParam() / 512.), 1.);
    }
    training.check(draw_labels(200, classes));
  }
}

INSTANTIATE_TEST_SUITE_P(AtWidth, HopperHeadOptions, ::testing::Values(120, 512, 768));

TEST_F(HopperHead, MendsAShiftThatWasGuessedWrong) {
  if (!kernel::is_hopper(Device::cuda())) GTEST_SKIP() << "other cards guess none";
  // Small integers have exact products, so only the exponentials are rounded.
  const auto integers = [](const Shape& shape) {
    return (3 * rand(shape, on_gpu())).to(DType::int64).to(DType::float32) - 1;
  };
  const Tensor sizes = unsqueeze(arange(300, Device::cuda()).to(DType::float32) < 150, 1).to(DType::float32) * 15 + 1;
  const Tensor features = integers({300, 128}) * sizes;
  const Tensor weight = integers({20'000, 128});
  const Tensor labels = draw_labels(300, 20'000);
  for (const double bias : {0, -500}) {
    for (const int64_t workspace : {0, 4 << 20}) {
      const auto results = [&](const Tensor& copy) {
        const Tensor x = features.clone().set_requires_grad();
        const Tensor rows = weight.clone().set_requires_grad();
        const ShardLoss loss = shard_loss(x, labels, {rows, full({20'000}, bias, on_gpu()), copy},
                                          {.kind = HeadKind::fc, .workspace = workspace});
        (300 * loss.loss).backward();
        return std::vector{loss.log_normalisers, x.grad(), rows.grad()};
      };
      const auto exact = results({});
      const auto tuned = results(weight.to(DType::bfloat16));
      EXPECT_TRUE(close(tuned[0], exact[0], 1e-6));
      EXPECT_TRUE(close(tuned[1], exact[1], 0.01));
      EXPECT_TRUE(close(tuned[2], exact[2], 0.01));
    }
  }
}

TEST_F(HopperHead, PredictsWhatTheOtherPathPredicts) {
  for (nn::ClassifierOptions options : {nn::ClassifierOptions{.features = 512},
                                        {.features = 72, .head = {.kind = HeadKind::fc}},
                                        {.features = 768, .storage = DType::bfloat16}}) {
    options.classes = 100'003;
    options.compute = on_gpu(DType::bfloat16);
    const Tensor x = randn({130, options.features}, on_gpu());
    const TopK tuned = nn::DistributedClassifier(options).predict(x, 20);
    options.head.hopper_kernels = false;
    const TopK library = nn::DistributedClassifier(options).predict(x, 20);
    const bool rounds_again = options.storage == DType::bfloat16;  // the other path rounds the normalised rows
    EXPECT_TRUE(close(tuned.values, library.values, rounds_again ? 3e-3 : 1e-5));
    EXPECT_GT(mean((tuned.indices == library.indices).to(DType::float32)).item(), rounds_again ? 0.8 : 0.99);
  }
}

TEST_F(HopperHead, ACallWithItsOwnSettingsKeepsTheChoiceOfKernels) {
  const nn::DistributedClassifier head(
      {.classes = 5000, .features = 512, .head = {.hopper_kernels = false}, .compute = on_gpu(DType::bfloat16)});
  const Tensor x = randn({256, 512}, on_gpu());
  const Tensor labels = draw_labels(256, 5000);
  EXPECT_TRUE(same(head.arcmargin_classify(x, labels).sample_losses, head.classify(x, labels).sample_losses));
}

TEST_F(HopperHead, CountsCorrectSamplesAndObeysAFailedStep) {
  const nn::DistributedClassifier head({.classes = 5000, .features = 512, .compute = on_gpu(DType::bfloat16)});
  const Tensor start = head.weight().master().clone();
  const Tensor nearest = arange(300, Device::cuda()) * 16;
  nn::Sgd optimizer(head, sgd);
  const Classification result = head.classify(index_select(start, 0, nearest), minimum(nearest, 16 * 199));
  EXPECT_EQ(result.correct.item(), 200);
  result.loss.backward();
  optimizer.watch(full({}, NAN, on_gpu()));
  optimizer.step();
  EXPECT_TRUE(same(head.weight().master(), start));
}

TEST_F(HopperHead, KeepingTheScoresChangesNoBit) {
  // Both workspaces give the same chunks, and only the larger holds the scores.
  const Tensor labels = draw_labels(1024, 600'000);
  for (const HeadKind kind : {HeadKind::arcface, HeadKind::fc}) {
    const auto run = [&](int64_t workspace) {
      const nn::ClassifierOptions options{
          .classes = 600'000, .features = 64, .head = {.kind = kind, .workspace = workspace}};
      return Training{1024, options, 2}.run(DType::bfloat16, true, labels);
    };
    const auto kept = run(int64_t{8} << 30);
    for (const auto& [name, result] : run(1 << 30)) EXPECT_TRUE(same(result, kept.at(name))) << name;
  }
}

TEST_F(HopperHead, TheBiasKeepsItsGradientThroughTheWeightsUpdate) {
  for (const bool fails : {false, true}) {
    const nn::DistributedClassifier head(
        {.classes = 40'001, .features = 512, .head = {.kind = HeadKind::fc}, .compute = on_gpu(DType::bfloat16)});
    const Tensor x = randn({200, 512}, on_gpu());
    const Tensor labels = draw_labels(200, 40'001);
    nn::Sgd optimizer(head, sgd);
    head.classify(x, labels).loss.backward();
    const Tensor expected = head.bias().grad().clone();
    optimizer.zero_grad();
    head.classify(x, labels).loss.backward();
    if (fails) optimizer.watch(full({}, NAN, on_gpu()));
    optimizer.step();
    EXPECT_TRUE(close(1e4 * head.bias().grad(), 1e4 * expected, 1e-5));
  }
}

TEST_F(HopperHead, FollowsFloat32OverAMillionClassesUntilTheLossHasHalved) {
  constexpr int64_t classes = 1'000'000;
  constexpr int64_t samples = 256;
  constexpr int64_t batches = 8;
  const Tensor features = randn({batches * samples, 512}, on_gpu());
  const Tensor labels = maximum(draw_labels(batches * samples, classes), 0);
  const auto losses = [&](DType dtype, const auto& enough) {
    const nn::DistributedClassifier head({.classes = classes, .features = 512, .compute = on_gpu(dtype)});
    nn::Sgd optimizer(head, {.lr = 2e-4, .momentum = 0.9, .weight_decay = 5e-4});
    std::vector<double> values;
    while (values.empty() || !enough(values)) {
      const int64_t first = std::ssize(values) % batches * samples;
      const Tensor loss =
          head.classify(slice(features, 0, first, first + samples), slice(labels, 0, first, first + samples)).loss;
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      values.push_back(loss.item());
    }
    return values;
  };
  const auto exact = losses(DType::float32, [](const auto& v) { return v.back() < v.front() / 2 || v.size() > 400; });
  ASSERT_LT(exact.back(), exact.front() / 2);
  const auto tuned = losses(DType::bfloat16, [&](const auto& v) { return v.size() == exact.size(); });
  double worst = 0;
  for (size_t i = 0; i < exact.size(); ++i) worst = std::max(worst, std::abs(tuned[i] / exact[i] - 1));
  EXPECT_LT(worst, 0.01);
  RecordProperty("result", text("{} steps from {} to {}, within {}", exact.size(), exact.front(), exact.back(), worst));
}

TEST_F(HopperHead, UpdatesRowsPastElement2To32) {
  // The rows repeat a short pattern, so a small problem in float64 says what each must become.
  constexpr int64_t period = 1024;
  constexpr int64_t repeats = 8194;
  constexpr int64_t samples = 128;
  if (available_memory(Device::cuda()) < int64_t{48} << 30) GTEST_SKIP() << "needs 48 GiB of GPU memory";
  const Tensor pattern = randn({period, 512}, on_gpu());
  const nn::DistributedClassifier head(
      {.classes = period * repeats,
       .features = 512,
       .head = {.margin = 0, .cos_margin = 0.4, .scale = 16},
       .initializer = [&](const Tensor& rows, int64_t) { reshape(rows, {repeats, period, 512}).copy_from(pattern); },
       .compute = on_gpu(DType::bfloat16)});
  const Tensor x = randn({samples, 512}, on_gpu());
  nn::Sgd optimizer(head, {.lr = 1000, .momentum = 0.9});
  head.classify(x, arange(samples, Device::cuda()) + (repeats - 1) * period).loss.backward();
  optimizer.step();

  // A repeat without labels stands for all but the last.
  const Tensor rows = concatenate({pattern, pattern}).to(DType::float64).set_requires_grad();
  const Tensor column = arange(2 * period, Device::cuda());
  const Tensor targets = arange(samples, Device::cuda()) + period;
  const Tensor copies = (column < period).to(DType::float64) * (repeats - 2) + 1;
  const Tensor margins = 0.4 * (unsqueeze(targets, 1) == column).to(DType::float64);
  cross_entropy(16 * (linear(normalize(x.to(DType::float64)), normalize(rows)) - margins) + log(copies), targets)
      .backward();
  const Tensor gradients = rows.grad() / unsqueeze(copies, 1);
  const Tensor momenta = optimizer.state().at("weight.momentum");
  for (const int64_t repeat : {0, 4095, 4096, 8191, 8192, 8193}) {
    SCOPED_TRACE(repeat);
    const auto part = [](const Tensor& all, int64_t index) {
      return slice(all, 0, index * period, (index + 1) * period);
    };
    const Tensor expected = part(gradients, repeat == repeats - 1 ? 1 : 0);
    const double size = max(abs(expected)).item();
    EXPECT_TRUE(close(part(momenta, repeat) / size, expected / size, 0.01));
    EXPECT_TRUE(close(part(head.weight().master(), repeat), pattern - 1000 * part(momenta, repeat), 1e-7));
    EXPECT_TRUE(
        close(part(head.weight().compute_copy(), repeat), normalize(part(head.weight().master(), repeat)), 1e-3));
  }
}

}  // namespace
}  // namespace tessera::test
