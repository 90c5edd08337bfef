#include <algorithm>
#include <array>
#include <cmath>

#include <tessera/ops/ops.h>
#include <tessera/train/metrics/verification.h>

namespace tessera {
namespace {

constexpr int thresholds = 400;

double threshold_at(int64_t index) { return 0.01 * static_cast<double>(index); }

/// How many pairs each threshold judges rightly.
using Hits = std::array<int64_t, thresholds>;

Hits count_hits(std::span<const ScoredPair> pairs) {
  Hits hits{};
  for (const auto& [distance, same] : pairs) {
    for (int index = 0; index < thresholds; ++index) hits[index] += (distance < threshold_at(index)) == same;
  }
  return hits;
}

bool can_be_judged(std::span<const ScoredPair> pairs) {
  return std::ranges::all_of(pairs, [](const ScoredPair& pair) { return std::isfinite(pair.distance); });
}

}  // namespace

std::vector<ScoredPair> score_pairs(const Tensor& embeddings, std::span<const ImagePair> pairs) {
  require(embeddings.rank() == 2, "score_pairs: needs embeddings [N, D], but got {}", embeddings);
  const Tensor rows = normalize(embeddings.detach().to(Device::cpu()).to(DType::float64)).contiguous();
  const int64_t width = rows.size(1);
  const auto row = [&](int64_t index) {
    require(0 <= index && index < rows.size(0), "score_pairs: there is no sample {} in {}", index, embeddings);
    return rows.data<double>() + index * width;
  };
  std::vector<ScoredPair> scored;
  scored.reserve(pairs.size());
  for (const ImagePair& pair : pairs) {
    const double* first = row(pair.first);
    const double* second = row(pair.second);
    double distance = 0;
    for (int64_t i = 0; i < width; ++i) distance += (first[i] - second[i]) * (first[i] - second[i]);
    scored.push_back({distance, pair.same});
  }
  return scored;
}

FoldAccuracy fold_accuracy(std::span<const ScoredPair> pairs) {
  const int64_t count = std::ssize(pairs);
  require(count >= verification_folds, "fold_accuracy: {} pairs do not fill {} folds", count, verification_folds);
  if (!can_be_judged(pairs)) return {NAN, NAN, NAN};
  const Hits overall = count_hits(pairs);
  std::array<double, verification_folds> accuracies{};
  FoldAccuracy result{};
  for (int64_t fold = 0, first = 0; fold < verification_folds; ++fold) {
    const int64_t size = count / verification_folds + (fold < count % verification_folds);
    const Hits inside = count_hits(pairs.subspan(std::exchange(first, first + size), size));
    Hits outside{};
    std::ranges::transform(overall, inside, outside.begin(), std::minus());
    const int64_t chosen = std::ranges::max_element(outside) - outside.begin();
    accuracies[fold] = static_cast<double>(inside[chosen]) / static_cast<double>(size);
    result.mean += accuracies[fold];
    result.threshold += threshold_at(chosen);
  }
  result.mean /= verification_folds;
  result.threshold /= verification_folds;
  for (const double accuracy : accuracies) result.deviation += (accuracy - result.mean) * (accuracy - result.mean);
  result.deviation = std::sqrt(result.deviation / verification_folds);
  return result;
}

std::vector<RocPoint> roc_curve(std::vector<ScoredPair> pairs) {
  const auto same = static_cast<double>(std::ranges::count(pairs, true, &ScoredPair::same));
  const double different = static_cast<double>(pairs.size()) - same;
  require(same > 0 && different > 0, "roc_curve: needs pairs of both kinds, but {} of {} are same", same, pairs.size());
  if (!can_be_judged(pairs)) return {{0, NAN}, {1, NAN}};
  std::ranges::sort(pairs, {}, &ScoredPair::distance);
  std::vector<RocPoint> curve{{0, 0}};
  double true_accepts = 0;
  double false_accepts = 0;
  for (size_t i = 0; i < pairs.size(); ++i) {
    ++(pairs[i].same ? true_accepts : false_accepts);
    if (i + 1 < pairs.size() && pairs[i + 1].distance == pairs[i].distance) continue;
    curve.push_back({false_accepts / different, true_accepts / same});
  }
  return curve;
}

double tar_at_far(std::span<const RocPoint> curve, double far) {
  const auto beyond = std::ranges::upper_bound(curve, far, {}, &RocPoint::far);
  return beyond == curve.begin() ? 0 : std::prev(beyond)->tar;
}

double area_under(std::span<const RocPoint> curve) {
  double area = 0;
  for (size_t i = 1; i < curve.size(); ++i) {
    area += (curve[i].far - curve[i - 1].far) * (curve[i].tar + curve[i - 1].tar) / 2;
  }
  return area;
}

}  // namespace tessera
