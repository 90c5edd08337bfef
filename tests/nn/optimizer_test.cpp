#include <cmath>

#include <tessera/nn/classifier.h>
#include <tessera/nn/layers.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using nn::Parameter;

TESSERA_DEVICE_SUITE(Optimizers);

Parameter parameter_on(Device device, const Tensor& values) {
  Parameter parameter(values);
  nn::place({&parameter, 1}, {values.dtype(), device});
  return parameter;
}

/// Three steps on sum(w^3) from w = (1, -2).
template <class Kind, class Options>
Tensor three_steps(Device device, const Options& options, double clip_norm = 0) {
  const Parameter w = parameter_on(device, doubles({1, -2}));
  Kind optimizer({{{{"w", w}}}}, options);
  optimizer.set_clip_norm(clip_norm);
  for (int step = 0; step < 3; ++step) {
    sum(pow(w.value(), 3)).backward();
    optimizer.step();
    optimizer.zero_grad();
  }
  return w.master();
}

TEST_P(Optimizers, FollowPyTorch) {
  const nn::SgdOptions sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 0.1};
  nn::SgdOptions nesterov = sgd;
  nesterov.nesterov = true;
  EXPECT_TRUE(close(three_steps<nn::Sgd>(device(), nn::SgdOptions{.lr = 0.01}),
                    doubles({0.91516490849413, -2.40736002044672}), 1e-14));
  EXPECT_TRUE(close(three_steps<nn::Sgd>(device(), sgd), doubles({0.8347659108446668, -2.735712159356114}), 1e-14));
  EXPECT_TRUE(
      close(three_steps<nn::Sgd>(device(), nesterov), doubles({0.774672070584741, -3.1816257766378686}), 1e-14));
  EXPECT_TRUE(close(three_steps<nn::Sgd>(device(), sgd, 5), doubles({0.9301084093053351, -2.2615393695323296}), 1e-14));
  EXPECT_TRUE(close(three_steps<nn::AdamW>(device(), nn::AdamWOptions{.lr = 0.1, .weight_decay = 0.2}),
                    doubles({0.6526422251636385, -2.176821614196652}), 1e-14));
}

TEST_P(Optimizers, GroupsHaveTheirOwnRateAndDecay) {
  const Parameter a = parameter_on(device(), ones({20'000}));
  const Parameter b = parameter_on(device(), ones({3}));
  const Parameter unused = parameter_on(device(), ones({3}));
  nn::Sgd optimizer({{{{"a", a}, {"unused", unused}}}, {{{"b", b}}, 0.5, 0.0}}, {.lr = 0.25, .weight_decay = 1});
  (sum(a.value()) + sum(b.value())).backward();
  optimizer.step();
  EXPECT_TRUE(same(a.master(), full({20'000}, 0.5)));
  EXPECT_TRUE(same(b.master(), full({3}, 0.875)));
  EXPECT_TRUE(same(unused.master(), ones({3})));
  EXPECT_NEAR(optimizer.grad_norm().item(), std::sqrt(20'003), 1e-9);
}

TEST_P(Optimizers, ClipGradNormScalesInPlace) {
  const Parameter w = parameter_on(device(), doubles({3, 4}));
  (sum(square(w.value())) / 2).backward();
  EXPECT_EQ(nn::clip_grad_norm({w}, 10).item(), 5);
  EXPECT_TRUE(same(w.grad(), doubles({3, 4})));
  nn::clip_grad_norm({w}, 1);
  EXPECT_TRUE(close(w.grad(), doubles({3 / (5 + 1e-6), 4 / (5 + 1e-6)}), 1e-15));
}

TEST_P(Optimizers, AValueThatIsNotFiniteBlocksThatStepAndAllLaterOnes) {
  for (const bool in_gradient : {true, false}) {
    nn::DistributedClassifier head({.classes = 5, .features = 4, .compute = {.device = device()}});
    const Parameter x = parameter_on(device(), randn({3, 4}));
    nn::AdamW optimizer({{head.named_parameters()}, {{{"x", x}}}}, {});
    Tensor good;
    for (int step = 1; step <= 3; ++step) {
      const Tensor loss = head.classify(x.value(), arange(3, device())).loss;
      (step == 2 && in_gradient ? loss * NAN : loss).backward();
      optimizer.watch(step == 2 && !in_gradient ? loss / 0 : loss);
      optimizer.step();
      optimizer.zero_grad();
      if (step == 1) good = concatenate({x.master(), head.weight().master()});
    }
    EXPECT_EQ(optimizer.failed_step().item(), 2);
    EXPECT_TRUE(same(concatenate({x.master(), head.weight().master()}), good));
  }
}

/// The weight and its compute copy after three steps of two accumulated batches each.
std::vector<Tensor> train_head(const nn::ClassifierOptions& options, bool adamw, bool materialize) {
  manual_seed(3);
  nn::DistributedClassifier head(options);
  std::unique_ptr<nn::Optimizer> optimizer;
  if (adamw) {
    optimizer = std::make_unique<nn::AdamW>(head, nn::AdamWOptions{.eps = 1e-3});
  } else {
    optimizer = std::make_unique<nn::Sgd>(head, nn::SgdOptions{.lr = 1e-3, .momentum = 0.9, .weight_decay = 0.1});
  }
  const TensorOptions full{wide(options.compute.dtype), options.compute.device};
  for (int step = 0; step < 3; ++step) {
    for (const int64_t samples : {19, 8}) {
      const Tensor labels = (rand({samples}, full) * 12).to(DType::int64) * 25;
      head.classify(randn({samples, options.features}, full), labels).loss.backward();
    }
    EXPECT_EQ(leaf_gradient(head.weight().value()).factors.size(), 2);
    if (materialize) head.weight().grad();
    optimizer->step();
    optimizer->zero_grad();
    if (options.compute.dtype == DType::bfloat16) break;  // later steps would magnify a differently rounded copy
  }
  std::vector<Tensor> result{head.weight().master()};
  if (const Tensor copy = head.weight().compute_copy(); copy.defined()) {
    result.push_back(copy.clone());
    head.weight().master().mark_changed();
    EXPECT_TRUE(same(head.weight().compute_copy(), result.back())) << "a resumed run would get another copy";
  }
  return result;
}

TEST_P(Optimizers, FusedHeadUpdateEqualsAPlainOneOnTheMaterialisedGradient) {
  for (const HeadKind kind : {HeadKind::arcface, HeadKind::fc}) {
    for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
      for (const int64_t width : {7, 132, 512, 520}) {
        for (const bool adamw : {false, true}) {
          SCOPED_TRACE(text("{} width {} adamw {}", dtype, width, adamw));
          const nn::ClassifierOptions options{
              .classes = 301,
              .features = width,
              .head = {.kind = kind, .scale = 16, .workspace = width == 132 ? 0 : 200'000},
              .compute = {dtype, device()}};
          const auto fused = train_head(options, adamw, false);
          const auto plain = train_head(options, adamw, true);
          const Tensor start = nn::DistributedClassifier(options).weight().master();
          EXPECT_GT(max(abs(fused[0] - start)).item(), 1e-4);
          EXPECT_TRUE(close(fused[0], plain[0], dtype == DType::float64 ? 1e-14 : 5e-7));
          if (dtype != DType::bfloat16) continue;
          EXPECT_TRUE(close(fused[1], kind == HeadKind::fc ? fused[0] : normalize(fused[0]), 0x1p-8));
        }
      }
    }
  }
}

TEST_P(Optimizers, AStaleFactoredGradientIsAnError) {
  nn::DistributedClassifier head({.classes = 5, .features = 4, .compute = {.device = device()}});
  nn::Sgd optimizer(head, {});
  head.classify(randn({3, 4}, {.device = device()}), arange(3, device())).loss.backward();
  optimizer.step();
  EXPECT_TRUE(throws([&] { optimizer.step(); }, "call zero_grad after it"));
}

TEST(Optimizer, NamesBadOptions) {
  const nn::Linear layer(2, 2);
  EXPECT_TRUE(throws([&] { nn::Sgd(layer, {.lr = -1}); }, "the rate is -1"));
  EXPECT_TRUE(throws([&] { nn::AdamW(layer, {.beta2 = 1}); }, "beta2 is 1"));
  EXPECT_TRUE(throws([&] { nn::Sgd({{layer.named_parameters()}, {layer.named_parameters()}}, {}); }, "given twice"));
}

}  // namespace
}  // namespace tessera::test
