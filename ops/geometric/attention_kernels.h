// Geometric attention for every type and device, and what the tensor-core kernels share with it.
//
// The work goes outward in waves. A wave holds the logits of a band around the diagonal, each row's in the order of
// their turns, and leaves each row a few numbers for the next.
#pragma once

#include <tessera/core/kernel/pack.h>
#include <tessera/ops/geometric/match.h>

namespace tessera::kernel {

/// [B, H, rows, ...] with any strides but a last of 1. `head` counts over B and H together.
template <class T>
struct Heads {
  T* data;
  int64_t per_sample;
  int64_t sample_stride;
  int64_t head_stride;
  int64_t row_stride;

  TESSERA_HOST_DEVICE T* at(int64_t head, int64_t row = 0) const {
    return data + head / per_sample * sample_stride + head % per_sample * head_stride + row * row_stride;
  }
};

/// One value per query, in either type; or 0 if there is neither.
template <class T>
struct Bias {
  Heads<T> narrow;
  Heads<Wide<T>> wide;

  TESSERA_HOST_DEVICE Wide<T> value(int64_t head, int64_t row) const {
    if (narrow.data != nullptr) return *narrow.at(head, row);
    return wide.data != nullptr ? *wide.at(head, row) : 0;
  }
};

template <class T>
struct Attention {
  Heads<T> q;
  Heads<T> k;
  Heads<T> v;
  Bias<T> back;
  Bias<T> front;
  const bool* padding;
  int64_t heads;
  int queries;
  int keys;
  int depth;
  int value_depth;
  int offset;
  Wide<T> scale;
  bool normalize;
  bool hide_diagonal;
  int64_t first_head = 0;  ///< For the tiled backward pass, whose launches may take only some `heads`.

  /// Null if there is none.
  TESSERA_HOST_DEVICE const bool* padding_of(int64_t head) const {
    return padding != nullptr ? padding + head / q.per_sample * keys : nullptr;
  }

  /// Whether the key is padding, or lies outside the sequence.
  TESSERA_HOST_DEVICE bool hides(const bool* padded, int key) const {
    return key < 0 || key >= keys || (padded != nullptr && padded[key]);
  }
};

/// What the backward pass keeps for a query. With w = weight · its gradient, a logit's gradient is its own w less σ(z)
/// times the w of its turn and all later ones. Their sum is known beforehand, from the result.
template <class A>
struct Carry {
  A d_back;
  A d_front;
  A unmatched;
  A remaining;  ///< The w of the keys still to come.
  A inverse;    ///< Normalises the weights.
  A shift;      ///< What normalising takes off each weight's gradient.

  /// From the sum of the query's raw weights, and the dot product of its result with that one's gradient.
  TESSERA_HOST_DEVICE static Carry start(A total, A product, bool normalize) {
    const Normalizer<A> normalizer(total, normalize);
    return {0, 0, 1, normalizer.divides ? 0 : product, normalizer.inverse, normalizer.divides ? product : 0};
  }

  template <class B>
  TESSERA_HOST_DEVICE Carry<B> as() const {
    return {B(d_back), B(d_front), B(unmatched), B(remaining), B(inverse), B(shift)};
  }

  /// Takes a key's turn: `weight` comes in raw and leaves normalised. Returns the logit's gradient.
  template <class Value>
  TESSERA_HOST_DEVICE A step(Value hit, Value& weight, Value d_weight) {
    // Once so little is unmatched, `remaining` is all rounding error, which would reach every farther key.
    const bool faded = weight < hit * std::numeric_limits<Value>::epsilon();
    const A normalised = weight * inverse;
    const A term = normalised * (d_weight - shift);
    const A d_logit = term - hit * (faded ? term : remaining);
    remaining -= term;
    weight = Value(normalised);
    return d_logit;
  }
};

template <class T>
struct StartCarries {
  Carry<Wide<T>>* carries;
  const Wide<T>* totals;
  const Wide<T>* results;  ///< Contiguous and unrounded: an error here would reach every far key's gradient.
  Heads<T> d_results;
  int queries;
  int depth;
  bool normalize;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    using A = Wide<T>;
    const T* const d_result = d_results.at(row / queries, row % queries);
    const A product = team.template sum<A>(depth, [&](int64_t i) { return results[row * depth + i] * A(d_result[i]); });
    if (team.leads()) carries[row] = Carry<A>::start(totals[row], product, normalize);
  }
};

/// Slot 2i of a band's row is the key `first + i` to the left of the query, and slot 2i + 1 one farther to the right.
struct Wave {
  int first;
  int slots;
  int queries;
  int keys;
  int offset;
  int* reach;             ///< Per query: the waves from this distance on have nothing for it.
  const int* head_reach;  ///< The largest of each head.

  /// From the query's position to the slot's key.
  TESSERA_HOST_DEVICE int step_to(int slot) const { return slot % 2 == 0 ? -first - slot / 2 : first + slot / 2 + 1; }
  TESSERA_HOST_DEVICE int key(int64_t row, int slot) const {
    return static_cast<int>(row % queries) + offset + step_to(slot);
  }
  TESSERA_HOST_DEVICE bool reaches(int64_t row) const { return first < reach[row]; }
};

/// Fills a band with the products of a row per query and a row per key.
template <class T>
struct BandProducts {
  Wave wave;
  Wide<T>* band;
  Heads<T> of_queries;
  Heads<T> of_keys;
  int depth;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    using A = Wide<T>;
    if (!wave.reaches(row)) return;
    const T* const own = of_queries.at(row / wave.queries, row % wave.queries);
    const T* const others = of_keys.at(row / wave.queries);
    for (int slot = 0; slot < wave.slots; ++slot) {
      const int key = wave.key(row, slot);
      A product = 0;
      if (0 <= key && key < wave.keys) {
        const T* const other = others + key * of_keys.row_stride;
        product = team.template sum<A>(depth, [&](int64_t i) { return A(own[i]) * A(other[i]); });
      }
      if (team.leads()) band[row * wave.slots + slot] = product;
    }
  }
};

/// Calls `visit(slot, hit, weight)` along a row of a band of q · k, and returns what is left `unmatched`.
template <class T>
TESSERA_HOST_DEVICE Wide<T> weigh_band(const Attention<T>& attention, const Wave& wave, const Wide<T>* band,
                                       int64_t row, double unmatched, const auto& visit) {
  using A = Wide<T>;
  const int64_t head = row / wave.queries;
  const A bias[] = {attention.back.value(head, row % wave.queries), attention.front.value(head, row % wave.queries)};
  const bool* const padded = attention.padding_of(head);
  for (int slot = 0; slot < wave.slots; ++slot) {
    if (attention.hides(padded, wave.key(row, slot)) || (attention.hide_diagonal && wave.step_to(slot) == 0)) {
      visit(slot, A(0), A(0));
      continue;
    }
    const Match<A> match(attention.scale * band[row * wave.slots + slot] + (slot % 2 == 0 ? bias[0] : bias[1]));
    visit(slot, match.hit, match.hit * A(unmatched));
    unmatched *= match.exact_miss();
  }
  return A(unmatched);
}

/// Turns a band of q · k into raw weights.
template <class T>
struct BandWeights {
  Attention<T> attention;
  Wave wave;
  Wide<T>* band;
  Wide<T>* unmatched;
  Wide<T>* totals;

  TESSERA_HOST_DEVICE void operator()(int64_t row) const {
    using A = Wide<T>;
    if (!wave.reaches(row)) return;
    double total = totals[row];
    unmatched[row] = weigh_band(attention, wave, band, row, unmatched[row], [&](int slot, A /*hit*/, A weight) {
      band[row * wave.slots + slot] = weight;
      total += weight;
    });
    totals[row] = A(total);
    if (is_spent<A>(unmatched[row])) wave.reach[row] = wave.first + 1;
  }
};

/// Turns a band of q · k into normalised weights, and one of the weights' gradients into the gradients of q · k.
template <class T>
struct BandGradients {
  Attention<T> attention;
  Wave wave;
  Wide<T>* band;
  Wide<T>* d_band;
  Carry<Wide<T>>* carries;

  TESSERA_HOST_DEVICE void operator()(int64_t row) const {
    using A = Wide<T>;
    if (!wave.reaches(row)) return;
    auto carry = carries[row].template as<double>();
    carry.unmatched = weigh_band(attention, wave, band, row, carry.unmatched, [&](int slot, A hit, A weight) {
      const int64_t at = row * wave.slots + slot;
      const double d_logit = carry.step(hit, weight, d_band[at]);
      (slot % 2 == 0 ? carry.d_back : carry.d_front) += d_logit;
      band[at] = weight;
      d_band[at] = A(d_logit * attention.scale);
    });
    carries[row] = carry.template as<A>();
  }
};

/// Adds a band times a row per key to each query's sum; or, transposed, times a row per query to each key's. An index
/// is a run of columns of one sum.
template <class T>
struct BandSums {
  static constexpr int run = 16;
  Wave wave;
  const Wide<T>* band;
  Heads<T> terms;
  Wide<T>* sums;
  int depth;
  bool transposed;

  TESSERA_HOST_DEVICE int runs() const { return (depth + run - 1) / run; }

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t sum = index / runs();
    const int column = static_cast<int>(index % runs()) * run;
    const int length = transposed ? wave.keys : wave.queries;
    const int64_t head = sum / length;
    const int own = static_cast<int>(sum % length);
    if (transposed ? wave.first >= wave.head_reach[head] : !wave.reaches(sum)) return;

    const T* const others = terms.at(head) + column;
    const int columns = depth - column;
    Pack<double, run> total{};
    for (int slot = 0; slot < wave.slots; ++slot) {
      const int query = transposed ? own - wave.offset - wave.step_to(slot) : own;
      const int key = transposed ? own : own + wave.offset + wave.step_to(slot);
      const int64_t row = head * wave.queries + query;
      if (query < 0 || query >= wave.queries || key < 0 || key >= wave.keys || !wave.reaches(row)) continue;
      const double factor = band[row * wave.slots + slot];
      const T* const term = others + (transposed ? query : key) * terms.row_stride;
      each_column(columns, [&](int i) { total[i] += factor * Wide<T>(term[i]); });
    }
    each_column(columns, [&](int i) { sums[sum * depth + column + i] += Wide<T>(total[i]); });
  }

  TESSERA_HOST_DEVICE static void each_column(int columns, const auto& visit) {
    if (columns >= run) {  // NOLINT(bugprone-branch-clone): it does not look inside the vectorised loops
      TESSERA_EACH_LANE
      for (int i = 0; i < run; ++i) visit(i);
    } else {
      TESSERA_EACH_LANE
      for (int i = 0; i < run; ++i) {
        if (i < columns) visit(i);
      }
    }
  }
};

template <class T>
struct FinishResults {
  Heads<T> rounded;
  Wide<T>* results;
  const Wide<T>* totals;
  int queries;
  int depth;
  bool normalize;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const Wide<T> inverse = Normalizer<Wide<T>>(totals[row], normalize).inverse;
    T* const out = rounded.at(row / queries, row % queries);
    team.each(depth, [&](int64_t i) { out[i] = T(results[row * depth + i] *= inverse); });
  }
};

}  // namespace tessera::kernel
