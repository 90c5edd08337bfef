#pragma once

#include <span>
#include <vector>

#include <tessera/core/tensor.h>

namespace tessera {

/// Two samples of a set, by number, and whether they show the same thing.
struct ImagePair {
  int64_t first;
  int64_t second;
  bool same;

  friend bool operator==(const ImagePair&, const ImagePair&) = default;
};

struct ScoredPair {
  double distance;  ///< Squared, between embeddings of length 1, and so from 0 to 4.
  bool same;
};

/// From `embeddings` [N, D], of any length. One that is not finite gives its pairs the distance NaN, and one such pair
/// makes every figure below NaN.
std::vector<ScoredPair> score_pairs(const Tensor& embeddings, std::span<const ImagePair> pairs);

inline constexpr int64_t verification_folds = 10;

struct FoldAccuracy {
  double mean;
  double deviation;  ///< Of the folds' accuracies, dividing by their number.
  double threshold;  ///< The mean of the folds' thresholds.
};

/// LFW's protocol, as InsightFace runs it. Each of ten consecutive folds is judged by the first of the thresholds 0,
/// 0.01, ..., 3.99 that does best on the other nine. A pair is accepted if its distance is below the threshold.
FoldAccuracy fold_accuracy(std::span<const ScoredPair> pairs);

/// The shares of different and of same pairs that a threshold accepts.
struct RocPoint {
  double far;
  double tar;
};

/// From (0, 0), with a point for each distinct distance: no threshold can part pairs that tie. It needs both kinds.
std::vector<RocPoint> roc_curve(std::vector<ScoredPair> pairs);

/// The highest TAR of a threshold whose FAR is at most `far`. Nothing is interpolated.
double tar_at_far(std::span<const RocPoint> curve, double far);
double area_under(std::span<const RocPoint> curve);

}  // namespace tessera
