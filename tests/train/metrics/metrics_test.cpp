// The expected figures are scikit-learn's: see tests/golden/make_metrics.py.
#include <cmath>

#include <tessera/core/graph.h>
#include <tessera/core/safetensors.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/metrics/meters.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/metrics/verification.h>

#include "support/support.h"

namespace tessera {
namespace {

using test::close;
using test::doubles;

const TensorMap& golden() {
  static const TensorMap all = load_safetensors(test::source_path("tests/golden/metrics.safetensors"));
  return all;
}

/// The tensors named "KIND/CASE/KEY", by case and key.
std::map<std::string, TensorMap> cases_of(const std::string& kind) {
  std::map<std::string, TensorMap> cases;
  for (const auto& [name, tensor] : golden()) {
    const size_t slash = name.rfind('/');
    if (name.starts_with(kind + '/')) cases[name.substr(0, slash)][name.substr(slash + 1)] = tensor;
  }
  return cases;
}

TESSERA_DEVICE_SUITE(Judging);

TEST_P(Judging, MetersKeepCountingWhenAGraphReplaysThem) {
  Meters meters;
  const Tensor loss = zeros({}, {.device = device()});
  const Tensor hits = full({1}, 3, {DType::int64, device()});
  const Tensor count = full({1}, 4, {DType::int64, device()});
  Graph graph(device(), [&] {
    meters.add("loss", loss);
    meters.add("top1", hits, count);
  });
  for (const int first : {1, 11}) {
    for (int value = first; value < first + 5; ++value) {
      loss.fill(value);
      graph.run();
    }
    EXPECT_EQ(meters.take(), (Metrics{{"loss", first + 2}, {"top1", 0.75}}));
  }
  EXPECT_TRUE(meters.take().empty());
}

TEST_P(Judging, TopKCountsLabelledSamples) {
  const Tensor guesses = from_values<int64_t>({0, 1, 2, 2, 0, 1, 2, 1, 0, 0, 1, 2, 0, 1, 2}, {5, 3}).to(device());
  const Tensor labels = from_values<int64_t>({0, 0, 0, 7, -1}).to(device());
  EXPECT_EQ(top_k_accuracy(guesses, labels, 1), 0.25);
  EXPECT_EQ(top_k_accuracy(guesses, labels, 2), 0.5);
  EXPECT_EQ(top_k_accuracy(guesses, labels, 5), 0.75);
}

TEST_P(Judging, VerificationMatchesScikitLearn) {
  const auto cases = cases_of("verification");
  ASSERT_EQ(cases.size(), 3);
  for (const auto& [name, expected] : cases) {
    SCOPED_TRACE(name);
    const std::vector<int64_t> same = expected.at("same").to_vector<int64_t>();
    std::vector<ScoredPair> scored;
    if (expected.contains("embeddings")) {
      const std::vector<int64_t> ends = expected.at("pairs").to_vector<int64_t>();
      std::vector<ImagePair> pairs(same.size());
      for (size_t i = 0; i < same.size(); ++i) pairs[i] = {ends[2 * i], ends[2 * i + 1], same[i] == 1};
      scored = score_pairs(expected.at("embeddings").to(device()), pairs);
    } else {
      for (const double distance : expected.at("distances").to_vector<double>()) {
        scored.push_back({distance, same[scored.size()] == 1});
      }
    }
    const auto [mean, deviation, threshold] = fold_accuracy(scored);
    EXPECT_TRUE(close(doubles({mean, deviation, threshold}), expected.at("accuracy"), 1e-14));

    const std::vector<RocPoint> curve = roc_curve(scored);
    std::vector<double> points;
    for (const auto [far, tar] : curve) points.insert(points.end(), {far, tar});
    EXPECT_TRUE(test::same(doubles(points, {std::ssize(curve), 2}), expected.at("roc")));
    EXPECT_NEAR(area_under(curve), expected.at("auc").item(), 1e-14);
    std::vector<double> tars = golden().at("fars").to_vector<double>();
    for (double& rate : tars) rate = tar_at_far(curve, rate);
    EXPECT_EQ(tars, expected.at("tars").to_vector<double>());
  }
}

TEST_P(Judging, RetrievalMatchesScikitLearnAtAnyBlockSize) {
  const auto cases = cases_of("retrieval");
  ASSERT_EQ(cases.size(), 6);
  for (const auto& [name, expected] : cases) {
    const std::vector<int64_t> counts = expected.at("counts").to_vector<int64_t>();
    const auto part = [&tensors = expected, this](int64_t begin, int64_t end) {
      return LabelledEmbeddings{slice(tensors.at("embeddings"), 0, begin, end).to(device()),
                                slice(tensors.at("labels"), 0, begin, end).to(device())};
    };
    for (const auto& [workspace, map] : {std::pair(1, true), {5000, false}, {5000, true}, {1 << 20, true}}) {
      SCOPED_TRACE(text("{} in {} bytes", name, workspace));
      int64_t blocks = 0;
      const RetrievalOptions options{.ks = golden().at("ks").to_vector<int64_t>(),
                                     .map = map,
                                     .workspace = workspace,
                                     .progress = [&](int64_t, int64_t) { ++blocks; }};
      const Retrieval found = counts[0] == 0 ? measure_retrieval(part(0, 150), options)
                                             : measure_retrieval(part(0, counts[0]), part(counts[0], 150), options);
      std::vector<double> recalls;
      recalls.reserve(found.recall.size());
      for (const auto& [k, recall] : found.recall) recalls.push_back(recall);
      EXPECT_EQ(recalls, expected.at("recall").to_vector<double>());
      EXPECT_NEAR(found.map, map ? expected.at("map").item() : 0, 1e-14);
      EXPECT_EQ(found.queries, counts[1]);
      EXPECT_EQ(found.left_out, counts[2]);
      const int64_t rows_that_fit = std::max<int64_t>(workspace / (4 * (150 - counts[0])), 1);
      EXPECT_EQ(blocks, (found.queries + rows_that_fit - 1) / rows_that_fit);
    }
  }
}

TEST(Retrieval, WithoutAMatchThereIsNoFigure) {
  const Retrieval found = measure_retrieval({ones({3, 2}), from_values<int64_t>({0, -1, -1})}, {.map = true});
  EXPECT_TRUE(std::isnan(found.recall.at(1)) && std::isnan(found.map));
  EXPECT_EQ(found.left_out, 3);
}

TEST(Metrics, OneValueThatIsNotFiniteLeavesNoFigure) {
  for (const double bad : {NAN, INFINITY, -INFINITY}) {
    const Tensor rows = doubles({1, 0, 1, 0.1, 0, 1, 0.1, bad}, {4, 2});
    const Tensor labels = from_values<int64_t>({0, 0, 1, 1});
    const LabelledEmbeddings broken{rows, labels};
    const LabelledEmbeddings sound{ones({4, 2}), labels};
    for (const Retrieval& found :
         {measure_retrieval(broken, {.map = true}), measure_retrieval(broken, sound, {.map = true}),
          measure_retrieval(sound, broken, {.map = true})}) {
      EXPECT_TRUE(std::isnan(found.recall.at(1)) && std::isnan(found.map)) << bad;
    }

    std::vector<ImagePair> pairs(10, {0, 1, true});
    pairs.back() = {0, 3, false};
    const std::vector<ScoredPair> scored = score_pairs(rows, pairs);
    const FoldAccuracy accuracy = fold_accuracy(scored);
    const std::vector<RocPoint> curve = roc_curve(scored);
    for (const double figure : {accuracy.mean, accuracy.deviation, accuracy.threshold, area_under(curve),
                                tar_at_far(curve, 0.1), count_correct(rows, labels).item()}) {
      EXPECT_TRUE(std::isnan(figure)) << bad;
    }
  }
  EXPECT_EQ(count_correct(doubles({1, 0, 1, 0}, {2, 2}), from_values<int64_t>({0, 1})).item(), 1);
}

}  // namespace
}  // namespace tessera
