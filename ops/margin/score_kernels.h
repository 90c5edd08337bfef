// The kernels over a chunk of scores, which lie class-major, [classes, samples], with the samples padded to whole
// packs. Any range of classes is then contiguous and aligned for the tensor cores, whatever the class count.
#pragma once

#include <numbers>

#include <tessera/ops/margin/sample_kernels.h>

namespace tessera::kernel {

/// Of each class's scores in a chunk, hides all but the best, and all of the label's.
template <class T>
struct KeepClosestCentres {
  T* scores;
  int64_t columns;
  int64_t centres;
  int64_t first_row;
  const int64_t* label_rows;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t slot) const {
    team.each(columns, [&](int64_t sample) {
      T* own = scores + slot * centres * columns + sample;
      int64_t best = 0;
      for (int64_t centre = 1; centre < centres; ++centre)
        best = own[centre * columns] > own[best * columns] ? centre : best;
      const int64_t label = label_rows[sample] - first_row - slot * centres;
      for (int64_t centre = 0; centre < centres; ++centre) {
        if (centre != best || (0 <= label && label < centres)) own[centre * columns] = T(-infinity<Wide<T>>);
      }
    });
  }
};

/// Hides the labels' own scores in a chunk, so that no later pass has to look for them.
template <class T>
struct HideLabels {
  T* scores;
  int64_t columns;
  int64_t first_row;
  int64_t rows;
  const int64_t* label_rows;

  TESSERA_HOST_DEVICE void operator()(int64_t sample) const {
    const int64_t row = label_rows[sample] - first_row;
    if (0 <= row && row < rows) scores[row * columns + sample] = T(-infinity<Wide<T>>);
  }
};

/// Replaces a chunk of scores by exp(logit - shift) - floor, and sums over its classes. A logit of minus infinity is
/// hidden, and becomes 0. `Plain` is the usual case, which has neither a shift nor smoothing: so little arithmetic is
/// left that the pass runs at the speed of memory.
template <class T, bool Plain>
struct Exponentiate {
  using A = Wide<T>;
  T* scores;
  bool measure_only;  ///< Leave the scores as they are.
  const A* shifts;
  const A* offsets;  ///< From the chunk's first row on; optional.
  A scale;
  const A* floor;
  A* others;  ///< [samples, parts], like the next two.
  A* best;
  A* total;

  TESSERA_HOST_DEVICE static A power(A x) {
#ifdef __CUDA_ARCH__
    if (std::is_same_v<T, bfloat16>) return power_of_two(x * std::numbers::log2e_v<A>);  // far finer than the scores
#endif
    return exponential(x);
  }

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto shift = load_optional<width>(Plain ? nullptr : shifts, sweep.column);
    const A least = Plain ? 0 : *floor;
    Pack<A, width> sums{};
    Pack<A, width> largest;
    Pack<A, width> totals{};
    for (int i = 0; i < width; ++i) largest[i] = -infinity<A>;
    const auto fetch = [&](int64_t row) { return load<width>(scores + row * sweep.columns + sweep.column); };
    sweep.template rows<4>(fetch, [&](int64_t row, const auto& in) {
      const A offset = offsets != nullptr ? offsets[row] : 0;
      Pack<T, width> out;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A logit = scale * A(in[i]) + offset;
        const bool seen = logit != -infinity<A>;
        const A value = Plain ? power(logit) : choose<A>(seen, power(logit - shift[i]) - least, 0);
        sums[i] += value;
        largest[i] = choose(logit > largest[i], logit, largest[i]);
        if (!Plain) totals[i] += choose<A>(seen, logit, 0);
        out[i] = T(value);
      }
      if (!measure_only) save(scores + row * sweep.columns + sweep.column, out);
    });
    sweep.reduce(sums, Add{}, others);
    sweep.reduce(largest, Larger{}, best);
    if constexpr (!Plain) sweep.reduce(totals, Add{}, total);
  }
};

/// Adds a chunk's sums to the statistics. After a pass that only measured, it moves the shift to the best logit.
template <class A>
struct FoldChunk {
  const A* others;
  const A* best;
  const A* total;  ///< Null where it was not taken.
  int64_t parts;
  bool measured_only;
  SampleStatistics* statistics;
  A* shifts;
  const bool* only = nullptr;  ///< The samples to add to; null for all.

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    if (only != nullptr && !only[sample]) return;
    const int64_t at = sample * parts;
    const A largest = team.reduce(parts, -infinity<A>, Larger{}, [&](int64_t i) { return best[at + i]; });
    const double sum = team.template sum<double>(parts, [&](int64_t i) { return others[at + i]; });
    const double logits =
        team.template sum<double>(total != nullptr ? parts : 0, [&](int64_t i) { return total[at + i]; });
    if (!team.leads()) return;
    SampleStatistics& own = statistics[sample];
    own.best = Larger{}(own.best, double(largest));
    if (measured_only) {
      own.shift = shifts[sample] = own.best > -infinity<double> ? A(own.best) : 0;
    } else {
      own.others += sum;
      own.total += logits;
    }
  }
};

/// After a pass with guessed shifts, moves those that lie too far from the best logit, and marks their sums as stale.
struct CheckShifts {
  double headroom;
  SampleStatistics* statistics;
  float* shifts;
  bool* stale;

  TESSERA_HOST_DEVICE void operator()(int64_t sample) const {
    constexpr double depth = 40;  // which leaves e^-47 of the best term before a float underflows
    SampleStatistics& own = statistics[sample];
    const double above = own.best - shifts[sample];
    stale[sample] = own.best > -infinity<double> && (above > headroom || above < -depth);
    if (stale[sample]) {
      shifts[sample] = static_cast<float>(own.best);
      own.others = 0;
    }
    own.shift = shifts[sample];
  }
};

/// The sum of a sample's logits but its label's, from the sums of the rows and of the biases.
template <class A>
struct TotalLogits {
  const A* features;
  const A* row_sum;
  const A* bias_sum;
  int64_t width;
  double scale;
  SampleStatistics* statistics;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t sample) const {
    const double dot =
        team.template sum<double>(width, [&](int64_t i) { return double(features[sample * width + i]) * row_sum[i]; });
    if (team.leads()) statistics[sample].total = scale * (dot + *bias_sum - statistics[sample].label_score);
  }
};

}  // namespace tessera::kernel
