// Sub-centres and class sampling.
#include <set>

#include <tessera/nn/classifier.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/margin/sampling.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(PartialFc);

std::multiset<int64_t> sampled(const Tensor& labels, ClassRange range, int64_t classes, double rate, int64_t step) {
  const ClassShard shard{.weight = empty({range.count, 0}), .first = range.first, .classes = classes};
  std::multiset<int64_t> chosen;
  for (const int64_t row :
       sample_classes(labels, shard, {rate, 5, full({}, step, labels.options())}).to_vector<int64_t>()) {
    if (row >= 0) chosen.insert(range.first + row);
  }
  return chosen;
}

TEST_P(PartialFc, ASampleIsTheLabelsAndOneClassPerBlockOnAnyShards) {
  const Tensor labels = from_values<int64_t>({7, -1, 7, 98, 0, 1, 2, 3}).to(device());
  std::multiset<int64_t> draws;
  for (int64_t step = 0; step < 200; ++step) {
    const auto alone = sampled(slice(labels, 0, 1, 2), {0, 100}, 100, 0.25, step);
    int64_t block = 0;
    for (const int64_t drawn : alone) EXPECT_EQ(drawn / 4, block++);
    EXPECT_EQ(block, 25);
    draws.insert(alone.begin(), alone.end());

    std::set<int64_t> expected{7, 98, 0, 1, 2, 3};
    expected.insert(alone.begin(), alone.end());
    std::multiset<int64_t> joined;
    for (int64_t rank = 0; rank < 3; ++rank) joined.merge(sampled(labels, class_range(100, 3, rank), 100, 0.25, step));
    EXPECT_EQ(joined, std::multiset(expected.begin(), expected.end()));
  }
  for (int64_t number = 0; number < 100; ++number) EXPECT_NEAR(draws.count(number), 50, 25);
}

/// CosFace or fc by its definition, over the classes in `chosen`, each with its closest centre.
Tensor plain_loss(const Tensor& x, const Tensor& labels, const ClassShard& shard, const HeadOptions& o,
                  const std::multiset<int64_t>& chosen) {
  const Tensor classes = from_values(std::vector(chosen.begin(), chosen.end())).to(x.device());
  const Tensor rows = reshape(index_select(shard.weight, 0, classes), {-1, x.size(1)});
  const Tensor at_label = (unsqueeze(labels, 1) == classes).to(x.dtype());
  const auto closest = [&](const Tensor& scores) {
    return max(reshape(scores, {x.size(0), classes.numel(), -1}), {2});
  };
  const Tensor logits = o.kind == HeadKind::fc
                            ? closest(linear(x, rows)) + index_select(shard.bias, 0, classes)
                            : o.scale * (closest(linear(normalize(x), normalize(rows))) - o.cos_margin * at_label);
  return cross_entropy(logits, where(labels >= 0, argmax(at_label), -1), {.label_smoothing = o.label_smoothing});
}

TEST_P(PartialFc, UpdatesFollowTheDefinitionAndTouchOnlyTheSample) {
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
    for (const HeadKind kind : {HeadKind::arcface, HeadKind::fc}) {
      for (const auto& [centres, rate, parts] : {std::tuple(3, 1., 1), {1, 0.1, 1}, {2, 0.2, 3}}) {
        if (dtype == DType::bfloat16 && centres > 1) continue;  // rounding may choose another centre
        SCOPED_TRACE(text("{} centres {} rate {}", dtype, centres, rate));
        manual_seed(1);
        const HeadOptions options{kind, 0, 0.2, 8, true, parts > 1 ? 0.1 : 0, 4000};
        const nn::DistributedClassifier head({.classes = 211,
                                              .features = parts > 1 ? 7 : 16,
                                              .head = options,
                                              .sub_centers = centres,
                                              .sample_rate = rate,
                                              .seed = 5,
                                              .compute = {dtype, device()}});
        nn::Sgd optimizer(head, {.lr = 1, .momentum = 0.9, .weight_decay = 0.5});
        TensorMap plain;
        for (const auto& [name, parameter] : head.named_parameters()) {
          plain[name] = parameter.master().to(DType::float64).clone().set_requires_grad();
        }

        const double tolerance = dtype == DType::float64 ? 1e-12 : dtype == DType::float32 ? 1e-5 : 0.02;
        const Tensor touched = zeros({211}, {DType::float64, device()});
        for (int part = 0; part < parts; ++part) {
          const Tensor x = randn({13, head.options().features}, {wide(dtype), device()}).set_requires_grad();
          const Tensor exact_x = x.detach().to(DType::float64).clone().set_requires_grad();
          const Tensor labels = (rand({13}, touched.options()) * 30).to(DType::int64) - 1;
          const auto chosen = sampled(labels, {0, 211}, 211, rate, part);
          for (const int64_t row : chosen) slice(touched, 0, row, row + 1).fill(1);
          const ClassShard shard{plain["weight"], kind == HeadKind::fc ? plain["bias"] : Tensor{}};
          const Tensor expected = plain_loss(exact_x, labels, shard, options, chosen);
          const Tensor loss = head.classify(x, labels).loss;
          EXPECT_TRUE(close(loss, expected, tolerance));
          loss.backward();
          expected.backward();
          EXPECT_TRUE(close(x.grad(), exact_x.grad(), tolerance));
        }
        optimizer.step();
        for (const auto& [name, parameter] : head.named_parameters()) {
          const Tensor before = reshape(plain[name].detach(), {211, -1});
          const Tensor step = reshape(plain[name].grad(), {211, -1}) + 0.5 * before * unsqueeze(touched, 1);
          EXPECT_TRUE(close(reshape(parameter.master(), {211, -1}), before - step, tolerance)) << name;
        }
      }
    }
  }
}

TEST_P(PartialFc, TheMaterialisedGradientIsZeroOutsideTheSampleAndEvaluationScoresAll) {
  nn::DistributedClassifier head({.classes = 50,
                                  .features = 4,
                                  .head = {.margin = 0, .scale = 8},
                                  .sub_centers = 2,
                                  .sample_rate = 0.1,
                                  .seed = 5,
                                  .compute = {DType::float64, device()}});
  const Tensor x = randn({6, 4}, head.compute_options());
  const Tensor labels = arange(6, device());
  const ClassShard plain{head.weight().master().clone().set_requires_grad()};
  head.classify(x, labels).loss.backward();
  plain_loss(x, labels, plain, head.options().head, sampled(labels, {0, 50}, 50, 0.1, 0)).backward();
  EXPECT_TRUE(close(head.weight().grad(), plain.weight.grad(), 1e-12));

  head.eval();
  EXPECT_TRUE(close(head.classify(x, labels).loss,
                    plain_loss(x, labels, plain, head.options().head, sampled(labels, {0, 50}, 50, 1, 0)), 1e-12));
  EXPECT_EQ(head.state().at("draws").item(), 1);
  EXPECT_TRUE(same(head.predict(squeeze(slice(plain.weight, 1, 1, 2), 1), 1).indices, unsqueeze(arange(50), 1)));
}

}  // namespace
}  // namespace tessera::test
