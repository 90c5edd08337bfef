// The classifier's rows: how they start, how they are stored, and when their update is blocked.
#include <limits>

#include <tessera/nn/classifier.h>
#include <tessera/nn/optimizer.h>
#include <tessera/nn/sharded_linear.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(ClassRowsOn);

Tensor exact(const Tensor& x) { return x.to(DType::float64); }
double root_mean_square(const Tensor& x) { return sqrt(mean(square(exact(x)))).item(); }

TEST_P(ClassRowsOn, ManyNormalisedRowsStartNoShorterThanInsightFaces) {
  const auto deviation = [&](int64_t classes, HeadKind kind, std::optional<double> given = std::nullopt) {
    const nn::DistributedClassifier head(
        {.classes = classes, .features = 8, .head = {kind}, .compute = {.device = device()}, .init_std = given});
    return root_mean_square(head.weight().master());
  };
  EXPECT_NEAR(deviation(199'992, HeadKind::arcface), 0.01, 1e-4);
  EXPECT_NEAR(deviation(199'992, HeadKind::fc), std::sqrt(1e-5), 3e-5);
  EXPECT_NEAR(deviation(4992, HeadKind::arcface), 0.02, 4e-4);
  EXPECT_NEAR(deviation(4992, HeadKind::arcface, 0.5), 0.5, 0.01);
}

/// Rows of 1, and a gradient for them that is the same everywhere.
struct EvenRows {
  EvenRows(Device device, DType storage, uint64_t seed = 0)
      : head({.classes = 200,
              .features = 100,
              .head = {HeadKind::fc},
              .use_bias = false,
              .seed = seed,
              .initializer = [](const Tensor& rows, int64_t) { rows.fill(1); },
              .compute = {.device = device},
              .storage = storage}) {}

  Tensor after(int steps, nn::Optimizer&& optimizer) const {
    for (int step = 0; step < steps; ++step) {
      sum(head.weight().value()).backward();
      optimizer.step();
      optimizer.zero_grad();
    }
    return exact(head.weight().master());
  }

  nn::DistributedClassifier head;
};

TEST_P(ClassRowsOn, UpdatesFarBelowTheLastPlaceMoveTheMeanAsInFloat32) {
  // Below 1 a unit in the last place is 0.004, and no step here is more than a 40th of that.
  const auto trained = [&](DType storage, bool adamw) {
    const EvenRows rows(device(), storage);
    return adamw ? rows.after(100, nn::AdamW(rows.head, {.lr = 1e-4, .weight_decay = 0}))
                 : rows.after(100, nn::Sgd(rows.head, {.lr = 1e-5, .momentum = 0.9}));
  };
  for (const bool adamw : {false, true}) {
    const double moved = 1 - mean(trained(DType::float32, adamw)).item();
    const Tensor narrow = trained(DType::bfloat16, adamw);
    EXPECT_GT(moved, 0.009);
    EXPECT_NEAR(1 - mean(narrow).item(), moved, 0.02 * moved);
    // Independent roundings average out along both axes. An element alone is off by about 0.006.
    for (const int64_t axis : {0, 1}) {
      EXPECT_NEAR(root_mean_square(mean(narrow, {axis}) - mean(narrow)), 0.006 / std::sqrt(narrow.size(axis)), 1.5e-4);
    }
  }
}

TEST_P(ClassRowsOn, RoundingDependsOnTheSeedAlone) {
  const auto trained = [&](uint64_t seed) {
    const EvenRows rows(device(), DType::bfloat16, seed);
    return rows.after(3, nn::Sgd(rows.head, {.lr = 1e-3}));
  };
  EXPECT_TRUE(same(trained(1), trained(1)));
  EXPECT_FALSE(same(trained(1), trained(2)));
}

TEST_P(ClassRowsOn, Bfloat16RowsAreTheFloat32UpdateRoundedToANeighbour) {
  const nn::ClassifierOptions cases[] = {
      {.features = 512, .head = {.scale = 16}},
      {.features = 13, .head = {.kind = HeadKind::fc, .label_smoothing = 0.1}},
      {.features = 24, .head = {.workspace = 9000}, .sub_centers = 2, .sample_rate = 0.3}};
  for (nn::ClassifierOptions options : cases) {
    for (const DType compute : {DType::float32, DType::bfloat16}) {
      SCOPED_TRACE(text("{} values in {}", options.features, compute));
      manual_seed(4);
      options.classes = 301;
      options.compute = {compute, device()};
      options.storage = DType::float32;
      const nn::DistributedClassifier full(options);
      options.storage = DType::bfloat16;
      const nn::DistributedClassifier narrow(options);
      full.weight().master().copy_from(narrow.weight().master());
      const Tensor copy = narrow.weight().compute_copy();
      EXPECT_TRUE(!copy.defined() || copy.numel() == options.classes * options.sub_centers);

      const Tensor x = randn({2, 19, options.features}, {.device = device()});
      const Tensor labels = (rand({19}, x.options()) * 302).to(DType::int64) - 1;
      const auto step = [&](const nn::DistributedClassifier& head) {
        nn::Sgd optimizer(head, {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.1});
        const Tensor features = x.clone().set_requires_grad();
        for (const int64_t part : {0, 1})
          head.classify(squeeze(slice(features, 0, part, part + 1), 0), labels).loss.backward();
        optimizer.step();
        return std::vector{features.grad(), head.weight().master(), optimizer.state().at("weight.momentum")};
      };
      const std::vector<Tensor> expected = step(full);
      const std::vector<Tensor> actual = step(narrow);
      const double slack = compute == DType::float32 ? 1e-6 : 2e-3;  // an operand may round the other way
      EXPECT_TRUE(close(actual[0], expected[0], slack));
      for (const size_t i : {1, 2}) {
        EXPECT_EQ(actual[i].dtype(), DType::bfloat16);
        const Tensor excess = abs(exact(actual[i]) - exact(expected[i])) - abs(exact(expected[i])) / 128;
        EXPECT_LE(max(excess).item(), slack * max(abs(expected[i])).item());
      }
    }
  }
  EXPECT_TRUE(throws([&] { EvenRows(device(), DType::bfloat16).head.to({DType::float64}); }, "float64"));
}

TEST_P(ClassRowsOn, AGroupHasItsOwnMomentum) {
  for (const double momentum : {0.0, 0.5}) {
    const EvenRows rows(device(), DType::float32);
    nn::Sgd optimizer({{.parameters = rows.head.named_parameters(), .momentum = momentum}},
                      {.lr = 0.125, .momentum = 0.9});
    EXPECT_EQ(optimizer.state().contains("weight.momentum"), momentum > 0);
    EXPECT_EQ(mean(rows.after(2, std::move(optimizer))).item(), 1 - 0.125 * (2 + momentum));
  }
}

TEST_P(ClassRowsOn, AGradientThatIsNotFiniteInThemAloneBlocksTheStep) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Tensor labels = from_values<int64_t>({1, -1, 2}).to(device());
  const auto expect_blocked = [](const nn::Module& module, const Tensor& objective) {
    nn::Sgd optimizer(module, {});
    const Tensor before = module.state().at("weight").clone();
    objective.backward();
    optimizer.step();
    EXPECT_EQ(optimizer.failed_step().item(), 1);
    EXPECT_TRUE(same(module.state().at("weight"), before));
  };
  for (const HeadKind kind : {HeadKind::arcface, HeadKind::fc}) {
    for (const DType storage : {DType::float32, DType::bfloat16}) {
      const auto make = [&] {
        return nn::DistributedClassifier(
            {.classes = 5, .features = 4, .head = {kind}, .compute = {.device = device()}, .storage = storage});
      };
      const Tensor x = randn({3, 4}, {.device = device()});
      const nn::DistributedClassifier scaled = make();
      expect_blocked(scaled, scaled.classify(x, labels).loss * infinity);
      const nn::DistributedClassifier dense = make();
      expect_blocked(dense, sum(dense.weight().value()) * infinity);

      slice(x, 0, 1, 2).fill(infinity);  // an ignored sample, so the loss is finite
      const nn::DistributedClassifier ignoring = make();
      const Tensor loss = ignoring.classify(x, labels).loss;
      EXPECT_TRUE(std::isfinite(loss.item()));
      expect_blocked(ignoring, loss);
    }
  }
  nn::ShardedLinear layer(4, 3, {});
  layer.to({.device = device()});
  expect_blocked(layer, sum(layer(ones({2, 4}, layer.compute_options()))) * infinity);
}

}  // namespace
}  // namespace tessera::test
