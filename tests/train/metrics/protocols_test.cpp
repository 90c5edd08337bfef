#include <algorithm>
#include <cmath>

#include <tessera/core/safetensors.h>
#include <tessera/ops/ops.h>
#include <tessera/train/metrics/ranking.h>
#include <tessera/train/metrics/retrieval.h>

#include "support/support.h"

namespace tessera {
namespace {

using test::doubles;

Tensor integers(const std::vector<int64_t>& values) { return from_values(values); }

/// Points on a circle, so that a nearer angle is a higher cosine.
Tensor at_angles(const std::vector<double>& angles) {
  const Tensor column = unsqueeze(doubles(angles), 1);
  return concatenate({cos(column), sin(column)}, 1);
}

TEST(Protocols, FollowTheirDefinitionsOnOneQuery) {
  const LabelledEmbeddings query{at_angles({0}), integers({7}), integers({1}), integers({40})};
  // Its own file, its class from its camera, then: wrong, match, match, wrong from its camera, wrong, match.
  const LabelledEmbeddings gallery{at_angles({0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7}),
                                   integers({7, 7, 3, 7, 7, 3, 3, 7}), integers({2, 1, 2, 2, 3, 1, 2, 2}),
                                   integers({40, 41, 42, 43, 44, 45, -1, -1})};
  const Retrieval found = measure_retrieval(query, gallery, {.ks = {1, 2}, .map = true, .map_at_r = true});
  EXPECT_EQ(found.recall, (std::map<int64_t, double>{{1, 0}, {2, 1}}));
  EXPECT_DOUBLE_EQ(found.map, (1. / 2 + 2. / 3 + 3. / 6) / 3);
  EXPECT_DOUBLE_EQ(found.map_at_r, (1. / 2 + 2. / 3) / 3);
  ASSERT_EQ(found.misses.size(), 1);
  EXPECT_EQ(found.misses[0].image, 2);
  EXPECT_NEAR(found.misses[0].score, std::cos(0.2), 1e-6);
}

TEST(Protocols, AQueryWithOnlyIgnoredImagesIsLeftOut) {
  const LabelledEmbeddings set{at_angles({0, 0, 1, 1.1, 2, 2.1}), integers({0, 0, 1, 1, 2, 2}),
                               integers({1, 2, 1, 1, 1, 2}), integers({5, 5, -1, -1, -1, -1})};
  const Retrieval found = measure_retrieval(set);
  EXPECT_EQ(found.left_out, 4);
  EXPECT_EQ(found.recall.at(1), 1);
}

TESSERA_DEVICE_SUITE(Retrieving);

// See tests/golden/make_protocols.py.
TEST_P(Retrieving, EqualsPytorchMetricLearningAndTorchreid) {
  const TensorMap golden = load_safetensors(test::source_path("tests/golden/protocols.safetensors"));
  const auto part = [&](int64_t begin, int64_t end, bool cameras) {
    const auto of = [&](const char* name) { return slice(golden.at(name), 0, begin, end).to(device()); };
    return LabelledEmbeddings{of("embeddings"), of("labels"), cameras ? of("cameras") : Tensor{}};
  };
  const RetrievalOptions all{.ks = {1, 5}, .map = true, .map_at_r = true};
  for (const auto& [name, found] : {std::pair("within", measure_retrieval(part(0, 300, false), all)),
                                    {"across", measure_retrieval(part(0, 60, false), part(60, 300, false), all)}}) {
    EXPECT_TRUE(test::close(doubles({found.recall.at(1), found.map, found.map_at_r}), golden.at(name), 1e-12)) << name;
  }
  const Retrieval found = measure_retrieval(part(0, 60, true), part(60, 300, true), all);
  // torchreid's recall is a float32.
  EXPECT_TRUE(
      test::close(doubles({found.recall.at(1), found.recall.at(5), found.map}), golden.at("across_cameras"), 1e-7));
}

TEST_P(Retrieving, TheTopOfARankingGivesWhatAllScoresDo) {
  manual_seed(4);
  constexpr int64_t count = 400;
  const auto below = [](double limit) { return (rand({count}) * limit).to(DType::int64); };
  // Rows of the identity tie exactly, and so heavily that a search cannot settle them.
  const Tensor axes = (unsqueeze(below(5), 1) == arange(5)).to(DType::float32);
  for (const Tensor& rows : {randn({count, 5}), axes, concatenate({randn({300, 5}), slice(axes, 0, 0, 100)})}) {
    for (const double classes : {2, 60}) {
      const LabelledEmbeddings set{rows.to(device()), below(classes), below(1.2), below(3 * count)};
      const Retrieval all = measure_retrieval(set, {.ks = {1, 7}, .map = true, .map_at_r = true});
      for (const bool at_r : {false, true}) {
        const Retrieval top = measure_retrieval(set, {.ks = {1, 7}, .workspace = 100'000, .map_at_r = at_r});
        EXPECT_EQ(top.recall, all.recall);
        EXPECT_EQ(top.map_at_r, at_r ? all.map_at_r : 0);
        const auto pair = [](const Retrieval::Miss& miss) { return std::pair(miss.query, miss.image); };
        EXPECT_TRUE(std::ranges::equal(top.misses, all.misses, {}, pair, pair));
      }
    }
  }
}

TEST_P(Retrieving, ClassesOfThousandsGiveTheSameInAnyWorkspace) {
  manual_seed(6);
  const Tensor labels = (rand({3000}) < 0.8).to(DType::int64);
  const LabelledEmbeddings set{(randn({3000, 4}) + unsqueeze(labels, 1).to(DType::float32)).to(device()), labels};
  EXPECT_NEAR(measure_retrieval(set, {.map = true}).map,
              measure_retrieval(set, {.map = true, .workspace = 2'000'000}).map, 1e-7);
}

TEST(Ranking, CountsAgainstAnyNumberOfLevels) {
  manual_seed(5);
  const Tensor noise = randn({1500});
  const Tensor coarse = (noise * 4).to(DType::int32).to(DType::float32);
  for (const Tensor& all : {noise, coarse, 1 + 1e-6 * noise, exp(20 * noise - 60), noise * 0}) {
    std::vector<float> scores = all.to_vector<float>();
    scores.push_back(-INFINITY);
    for (const int64_t count : {1, 16, 17, 400}) {
      std::vector<float> levels(scores.begin(), scores.begin() + count);
      std::vector<float> unsorted = levels;
      std::ranges::sort(levels, std::greater());
      std::vector<int64_t> expected(count);
      std::ranges::transform(levels, expected.begin(), [&](float level) { return sum(all >= level).item<int64_t>(); });
      EXPECT_EQ(count_reaching(scores, unsorted), expected);
      EXPECT_EQ(unsorted, levels);
    }
    EXPECT_EQ(position_of_highest(scores), argmax(all).item<int64_t>());
  }
}

}  // namespace
}  // namespace tessera
