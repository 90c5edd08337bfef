// The kernels that go by sample. A label's own score is left out of the matrix of scores and treated here, in double.
// So no probability near 1 is ever rounded to bfloat16, or subtracted from a sum.
#pragma once

#include <numbers>

#include <tessera/core/kernel/fault.h>
#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/ops/margin/options.h>
#include <tessera/ops/margin/row_kernels.h>
#include <tessera/ops/norm/normalize_kernels.h>

namespace tessera::kernel {

/// What one shard knows of one sample. This is all that shards exchange.
struct SampleStatistics {
  double label_score;  ///< The label's cosine, or for `fc` its logit; 0 if another shard has the label.
  double shift;
  double others;  ///< The sum of exp(logit - shift) over the other classes.
  double best;    ///< The largest of their logits.
  double total;   ///< The sum of their logits.
  double scored;  ///< How many classes the shard scores, the label's included.
};

/// What the backward pass needs of one sample.
struct SampleResult {
  double log_normaliser;
  double label_logit;
  double label_gradient;   ///< Of the sample's loss, by the label's score.
  double smoothing_share;  ///< Each scored class's part of the target.
};

/// Finds each label's closest centre among the scored rows, or -1, and its exact score, and starts the statistics.
/// `S` is the type in which the rows are stored.
template <class S>
struct ScoreLabels {
  using A = Wide<S>;
  const A* features;
  const int64_t* labels;
  const S* weight;
  const A* bias;
  int64_t width;
  int64_t first;
  int64_t classes;  ///< Of this shard.
  RowMap map;
  const int64_t* scored;
  bool unit;
  RangeCheck in_range;
  int64_t* label_rows;
  SampleStatistics* statistics;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    const int64_t own = labels[sample] - first;
    int64_t row = -1;
    double best = 0;
    if (labels[sample] != -1 && in_range(labels[sample]) && 0 <= own && own < classes) {
      // Under sampling, a class has the slot of its first sample.
      const auto slot_if_own = [&](int64_t i) { return map.sample[i] == own ? i : sample; };
      const int64_t slot = map.sample != nullptr ? team.reduce(sample, sample, Smaller{}, slot_if_own) : own;
      for (int64_t centre = 0; centre < map.centres; ++centre) {
        const S* w = weight + (own * map.centres + centre) * width;
        double score =
            team.template sum<double>(width, [&](int64_t i) { return double(features[sample * width + i]) * A(w[i]); });
        if (unit) score *= unit_map(team, w, width).inverse;
        if (centre > 0 && score <= best) continue;
        best = score;
        row = slot * map.centres + centre;
      }
      if (bias != nullptr) best += bias[own];
    }
    if (!team.leads()) return;
    label_rows[sample] = row;
    statistics[sample] = {best, 0, 0, -infinity<double>, 0, double(*scored)};
  }
};

/// The label's logit as a function of its score.
struct LabelLogit {
  double value;
  double slope = 1;

  /// At cos = +-1 the slope is infinite, and the cosine's own gradient 0. `least_sine` keeps their product finite.
  TESSERA_HOST_DEVICE LabelLogit(double score, const HeadOptions& options, double least_sine) : value(score) {
    if (options.kind == HeadKind::fc) return;
    const double cosine = Smaller{}(Larger{}(score, -1.0), 1.0);
    const double sine = std::sqrt(1 - cosine * cosine);
    const double margin = options.margin;
    const double angle = std::acos(cosine) + margin;
    const double clearance = options.angle_clearance;
    if (clearance > 0 && (angle < clearance || angle > std::numbers::pi - clearance)) {
      value = angle < clearance ? std::cos(clearance) : -std::cos(clearance);
      slope = 0;
    } else if (options.monotonic && angle > std::numbers::pi) {
      value = cosine - margin * std::sin(margin);
    } else {
      value = cosine * std::cos(margin) - sine * std::sin(margin);
      slope = std::cos(margin) + std::sin(margin) * cosine / Larger{}(sine, least_sine);
    }
    value = options.scale * (value - options.cos_margin);
    slope *= options.scale;
  }
};

/// Merges the shards' statistics of a sample into its loss.
template <class A>
struct FinishSamples {
  const SampleStatistics* statistics;  ///< [shards, samples]
  int64_t shards;
  int64_t samples;
  const int64_t* labels;
  HeadOptions options;
  const double* margins;  ///< As in `SampleMargins`, like the next two.
  const double* cos_margins;
  const double* margin_share;
  A* losses;
  bool* correct;
  SampleResult* results;

  TESSERA_HOST_DEVICE HeadOptions options_of(int64_t sample) const {
    const double share = margin_share != nullptr ? *margin_share : 1;
    HeadOptions own = options;
    own.margin = share * (margins != nullptr ? margins[sample] : options.margin);
    own.cos_margin = share * (cos_margins != nullptr ? cos_margins[sample] : options.cos_margin);
    return own;
  }

  TESSERA_HOST_DEVICE void operator()(int64_t sample) const {
    SampleStatistics all{.best = -infinity<double>};
    for (int64_t shard = 0; shard < shards; ++shard) {
      const SampleStatistics& one = statistics[shard * samples + sample];
      all.label_score += one.label_score;
      all.best = Larger{}(all.best, one.best);
      all.total += one.total;
      all.scored += one.scored;
    }
    const LabelLogit label(all.label_score, options_of(sample), std::is_same_v<A, double> ? 1e-7 : 1e-3);
    const bool valid = labels[sample] >= 0;
    const double top = valid ? Larger{}(all.best, label.value) : all.best;
    for (int64_t shard = 0; shard < shards; ++shard) {
      const SampleStatistics& one = statistics[shard * samples + sample];
      if (one.others != 0) all.others += one.others * std::exp(one.shift - top);
    }
    const double normaliser = all.others + (valid ? std::exp(label.value - top) : 0);
    const double log_normaliser = top + std::log(normaliser);

    const double smoothing = options.label_smoothing;
    double loss = log_normaliser - label.value;
    if (smoothing > 0) loss += smoothing * (label.value - (all.total + label.value) / all.scored);
    losses[sample] = valid ? A(loss) : 0;
    correct[sample] = valid && all.label_score * (options.kind == HeadKind::fc ? 1 : options.scale) > all.best;
    const double share = smoothing / all.scored;
    results[sample] = {log_normaliser, label.value, label.slope * (smoothing - share - all.others / normaliser), share};
  }
};

/// To smooth by a floor the backward pass forms probabilities, so its shift is the logarithm of the normaliser.
template <class A>
struct ShiftToNormaliser {
  const SampleResult* results;
  A* shifts;
  A* floor;

  TESSERA_HOST_DEVICE void operator()(int64_t sample) const {
    shifts[sample] = A(results[sample].log_normaliser);
    if (sample == 0) *floor = A(results[0].smoothing_share);
  }
};

/// The numbers that carry the loss's gradient to a sample's scores: one multiplies its column of exponentials, one is
/// its label's, and with a `row_sum` one is every score's. Also the features' gradient, from `mixture`, the
/// exponentials times the class rows.
template <class S>
struct SampleGradients {
  using A = Wide<S>;
  const A* of_loss;
  const int64_t* counted;
  const int64_t* labels;
  const int64_t* label_rows;
  const SampleResult* results;
  const A* shifts;
  double scale;
  const S* weight;
  RowMap map;
  int64_t width;
  bool unit;
  const A* row_sum;  ///< For smoothing, like `of_all`; optional.
  A* mixture;        ///< Becomes the features' gradient; optional.
  A* of_others;
  A* of_label;
  A* of_all;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    const bool valid = labels[sample] >= 0;
    const int64_t row = label_rows[sample];
    const double share = valid ? double(*of_loss) / double(*counted) : 0;
    const A others = valid ? A(share * scale * std::exp(shifts[sample] - results[sample].log_normaliser)) : 0;
    const double all = row_sum != nullptr ? -share * scale * results[sample].smoothing_share : 0;
    const A label = row >= 0 ? A(share * results[sample].label_gradient - all) : 0;
    if (team.leads()) {
      of_others[sample] = others;
      of_label[sample] = label;
      if (row_sum != nullptr) of_all[sample] = A(all);
    }
    if (mixture == nullptr) return;
    A* dx = mixture + sample * width;
    const S* w = weight + (row >= 0 ? map(row) : 0) * width;
    const A along = row >= 0 && unit ? label * unit_map(team, w, width).inverse : label;
    team.each(width, [&](int64_t i) {
      dx[i] = (valid ? others * dx[i] : 0) + (row >= 0 ? along * A(w[i]) : 0);
      if (row_sum != nullptr) dx[i] += A(all) * row_sum[i];
    });
  }
};

}  // namespace tessera::kernel
