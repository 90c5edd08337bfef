// The margins against their formulas, written with the whole matrix of logits.
#include <numbers>

#include <tessera/core/graph.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Margins);

constexpr int64_t classes = 23;
constexpr int64_t samples = 12;
constexpr int64_t width = 7;

/// Features of lengths from near 0 to past 100. The first lies almost on its class's row, and the second opposite it.
struct MarginBatch {
  explicit MarginBatch(const nn::DistributedClassifier& head) {
    const TensorOptions exact = head.compute_options();
    labels = from_values<int64_t>({0, 1, 22, -1, 5, 5, 9, 13, -1, 2, 17, 8}).to(exact.device);
    x = randn({samples, width}, exact) * exp(3 * randn({samples, 1}, exact));
    const Tensor sides = doubles({150, -0.5}, {2, 1}).to(exact.device);
    slice(x, 0, 0, 2)
        .copy_from(sides * (normalize(slice(head.weight().master(), 0, 0, 2)) + 0.005 * randn({2, width}, exact)));
  }

  Tensor x;
  Tensor labels;
};

using LabelCosine = std::function<Tensor(const Tensor& angles)>;

Tensor monotonic(const Tensor& angles, const Tensor& margin) {
  return where(angles + margin > std::numbers::pi, cos(angles) - margin * sin(margin), cos(angles + margin));
}

/// Compares a loss that `head` gives for `batch`, and its gradients, with those of a formula for the label's cosine.
void expect_formula(const nn::DistributedClassifier& head, const MarginBatch& batch, const LabelCosine& formula,
                    const SampleMargins& given = {}) {
  const Tensor x = batch.x.clone().set_requires_grad();
  const Tensor loss = head.classify_with_margins(x, batch.labels, given).loss;
  loss.backward();

  const Tensor plain_x = batch.x.clone().set_requires_grad();
  const Tensor rows = head.weight().master().clone().set_requires_grad();
  const Tensor cosines = linear(normalize(plain_x), normalize(rows));
  const Tensor at_label = unsqueeze(batch.labels, 1) == arange(classes, x.device());
  const Tensor own = formula(acos(sum(where(at_label, cosines, 0), {1})));
  const HeadOptions& options = head.options().head;
  const Tensor expected = cross_entropy(options.scale * where(at_label, unsqueeze(own, 1), cosines), batch.labels,
                                        {.label_smoothing = options.label_smoothing});
  expected.backward();
  EXPECT_TRUE(close(loss, expected, 1e-9));
  EXPECT_TRUE(close(x.grad(), plain_x.grad(), 1e-9));
  EXPECT_TRUE(close(head.weight().grad(), rows.grad(), 1e-9));
  head.zero_grad();
}

nn::ClassifierOptions margin_options(Device device, HeadOptions head) {
  manual_seed(3);
  return {.classes = classes, .features = width, .head = head, .compute = {DType::float64, device}};
}

TEST_P(Margins, AdaFaceFollowsItsFormulaAndKeepsItsStatistics) {
  nn::ClassifierOptions options = margin_options(device(), {.margin = 0.4, .label_smoothing = 0.1});
  options.adaface = true;
  nn::DistributedClassifier head(options);
  double mean = 20;
  double deviation = 100;
  for (const double share : {1.0, 0.5, 1.0}) {
    const MarginBatch batch(head);
    const Tensor lengths = clamp(sqrt(sum(square(batch.x), {1})), 0.001, 100);
    const Tensor counted = from_values<int64_t>({0, 1, 2, 4, 5, 6, 7, 9, 10, 11}).to(device());
    const Tensor valid = index_select(lengths, 0, counted);
    if (head.training()) {
      mean += 0.01 * (tessera::mean(valid).item() - mean);
      deviation += 0.01 * (std::sqrt(sum(square(valid - tessera::mean(valid))).item() / 9) - deviation);
    }
    const Tensor z = clamp(0.333 * (lengths - mean) / (deviation + 0.001), -1, 1);
    const double margin = 0.4 * share;
    head.set_margin_share(share);
    expect_formula(head, batch, [&](const Tensor& angles) {
      EXPECT_LT(min(angles - margin * z).item(), 0.001);
      return cos(clamp(angles - margin * z, 0.001, std::numbers::pi - 0.001)) - margin * (1 + z);
    });
    EXPECT_NEAR(head.state().at("length_mean").item(), mean, 1e-12);
    EXPECT_NEAR(head.state().at("length_std").item(), deviation, 1e-12);
    head.train(share == 1);
  }

  // With these statistics the short feature, which lies opposite its row, has a margin that passes pi.
  head.eval();
  head.state().at("length_std").fill(1);
  const MarginBatch batch(head);
  const Tensor z = clamp(0.333 * (clamp(sqrt(sum(square(batch.x), {1})), 0.001, 100) - mean) / 1.001, -1, 1);
  expect_formula(head, batch, [&](const Tensor& angles) {
    EXPECT_GT(max(angles - 0.4 * z).item(), std::numbers::pi);
    return cos(clamp(angles - 0.4 * z, 0.001, std::numbers::pi - 0.001)) - 0.4 * (1 + z);
  });
}

TEST_P(Margins, AdaFaceKeepsWhatTooFewSamplesCannotTell) {
  const nn::DistributedClassifier head(
      {.classes = 3, .features = 2, .compute = {DType::float64, device()}, .adaface = true});
  const Tensor x = doubles({3, 4, 6, 8}, {2, 2}).to(device());
  for (const auto& [label, mean] : {std::pair(-1, 20.0), {1, 19.85}}) {
    EXPECT_TRUE(std::isfinite(head.classify(x, from_values<int64_t>({label, -1}).to(device())).loss.item()));
    EXPECT_DOUBLE_EQ(head.state().at("length_mean").item(), mean);
    EXPECT_EQ(head.state().at("length_std").item(), 100);
  }
}

TEST_P(Margins, AdaFaceLearnsNothingFromABatchThatIsNotFinite) {
  const nn::DistributedClassifier head(
      {.classes = 3, .features = 2, .compute = {DType::float64, device()}, .adaface = true});
  for (const double fault : {NAN, INFINITY}) {
    const Tensor x = doubles({3, 4, 6, 8, fault, 1}, {3, 2}).to(device());
    EXPECT_FALSE(std::isfinite(head.classify(x, from_values<int64_t>({0, 1, 2}).to(device())).loss.item()));
    EXPECT_EQ(head.state().at("length_mean").item(), 20);
    EXPECT_EQ(head.state().at("length_std").item(), 100);
  }
}

TEST(ClassMargins, AreLinearInAPowerOfTheCount) {
  const auto margins = [](const std::vector<int64_t>& counts) { return nn::margins_by_class_size(counts); };
  EXPECT_TRUE(close(margins({16, 1, 0, 81, 256}), doubles({0.2, 0.5, 0.5, 0.1, 0.05}), 1e-15));
  EXPECT_TRUE(same(margins({7, 0, 7}), doubles({0.5, 0.5, 0.5})));
  EXPECT_TRUE(same(margins({0}), doubles({0.5})));
  EXPECT_TRUE(throws([&] { margins({-1}); }, "a class has -1 samples"));
}

TEST_P(Margins, EachClassAndEachSampleCanHaveItsOwn) {
  nn::ClassifierOptions options = margin_options(device(), {.cos_margin = 0.1, .scale = 30});
  options.class_margins = 0.1 + 0.5 * rand({classes}, {.dtype = DType::float64});
  const nn::DistributedClassifier head(options);
  const MarginBatch batch(head);
  const Tensor of_classes = index_select(options.class_margins.to(device()), 0, maximum(batch.labels, 0));
  expect_formula(head, batch, [&](const Tensor& angles) { return monotonic(angles, of_classes) - 0.1; });
  EXPECT_EQ(head.state().size(), 1);

  const Tensor margin = rand({samples}, head.compute_options()) - 0.3;
  const Tensor cos_margin = 0.3 * rand({samples}, head.compute_options());
  head.set_margin_share(0.25);
  expect_formula(head, batch, [&](const Tensor& angles) { return monotonic(angles, margin / 4) - cos_margin / 4; },
                 {margin, cos_margin});
  expect_formula(head, batch, [&](const Tensor& angles) { return monotonic(angles, of_classes / 4) - cos_margin / 4; },
                 {.cos_margin = cos_margin});

  EXPECT_TRUE(throws([&] { head.classify_with_margins(batch.x, batch.labels, {slice(margin, 0, 0, 3)}); }, "margins"));
  EXPECT_TRUE(throws([&] { head.classify(batch.x, batch.labels + 30).loss.item(); }, "nor in [0, 23)"));
  const nn::DistributedClassifier fc(margin_options(device(), {.kind = HeadKind::fc}));
  EXPECT_TRUE(throws([&] { fc.classify_with_margins(batch.x, batch.labels, {margin}); }, "takes no margins"));
}

TEST_P(Margins, ReplayInAGraph) {
  const auto train = [&](bool capture) {
    nn::ClassifierOptions options = margin_options(device(), {.margin = 0.4});
    options.adaface = true;
    options.class_margins = 0.5 * rand({classes});
    const nn::DistributedClassifier head(options);
    nn::Sgd optimizer(head, {.lr = 0.01});
    const MarginBatch batch(head);
    Graph step(device(),
               [&] {
                 head.classify(batch.x, batch.labels).loss.backward();
                 optimizer.step();
                 optimizer.zero_grad();
               },
               {.capture = capture});
    for (int done = 0; done < 6; ++done) {
      head.set_margin_share(done / 5.0);
      step.run();
    }
    return head.state();
  };
  const TensorMap eager = train(false);
  for (const auto& [name, tensor] : train(true)) EXPECT_TRUE(same(tensor, eager.at(name))) << name;
}

}  // namespace
}  // namespace tessera::test
