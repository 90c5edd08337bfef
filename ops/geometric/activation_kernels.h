// The activation and its gradient, each as one kernel. A row is scanned outward from its query, by a warp on a GPU.
// Running products and sums are doubles, so their error does not grow with the row.
#pragma once

#include <tessera/core/kernel/pack.h>
#include <tessera/ops/geometric/match.h>

namespace tessera::kernel {

/// The threads that scan a row together: a warp, or on the CPU one thread.
struct Scanners {
#ifdef __CUDA_ARCH__
  static constexpr int count = 32;
  int lane = static_cast<int>(threadIdx.x) % count;
#else
  static constexpr int count = 1;
  int lane = 0;
#endif

  /// Returns `running` combined with the values of the lanes before this one, and combines it with those of all.
  TESSERA_HOST_DEVICE double scan(double& running, double value, const auto& combine) const {
    double before = running;
#ifdef __CUDA_ARCH__
#pragma unroll
    for (int distance = 1; distance < count; distance *= 2) {
      const double earlier = __shfl_up_sync(~0U, value, distance);
      if (lane >= distance) value = combine(earlier, value);
    }
    const double earlier = __shfl_up_sync(~0U, value, 1);
    if (lane > 0) before = combine(running, earlier);
    value = __shfl_sync(~0U, value, count - 1);
#endif
    running = combine(running, value);
    return before;
  }

  TESSERA_HOST_DEVICE double sum(double value) const {
    double total = 0;
    scan(total, value, Add{});
    return total;
  }
};

/// How one row's values become its logits.
template <class A>
struct RowTerms {
  A scale = 1;
  A back = 0;
  A front = 0;
  const bool* padding = nullptr;  ///< In place of the mask.
  bool hides_diagonal = false;
};

/// Rows of logits, [..., queries, keys].
template <class T>
struct Logits {
  const T* values;
  const bool* mask;  ///< Null, or one per value.
  int64_t queries;
  int64_t keys;
  int64_t offset;
  bool normalize;
};

/// One row's keys in the order of their turns.
template <class T>
class Outward {
 public:
  using A = Wide<T>;

  /// A key's turn. Past the row's last one, `key` is -1 and the rest is 0.
  struct Turn {
    int key;
    A hit;
    A weight;
    A gradient;
  };

  TESSERA_HOST_DEVICE Outward(const Logits<T>& logits, int64_t row, const RowTerms<A>& terms)
      : terms_(terms),
        values_(logits.values + row * logits.keys),
        mask_(logits.mask != nullptr ? logits.mask + row * logits.keys : terms.padding),
        keys_(static_cast<int>(logits.keys)),
        place_(static_cast<int>(row % logits.queries + logits.offset)),
        paired_(2 * (place_ < keys_ - 1 - place_ ? place_ : keys_ - 1 - place_)) {}

  /// Calls `visit` with two consecutive turns for each lane, until the weights are spent. Returns the turns taken.
  /// `gradients` are the row's, or null.
  TESSERA_HOST_DEVICE int scan(const T* gradients, const auto& visit) const {
    constexpr int stride = 2 * Scanners::count;
    const auto fetch_two = [&](int taken) {
      return Pack<Fetched, 2>{{fetch(taken + 2 * lanes.lane, gradients), fetch(taken + 2 * lanes.lane + 1, gradients)}};
    };
    double unmatched = 1;
    int taken = 0;
    for (auto next = fetch_two(0); taken < keys_ && !is_spent<A>(unmatched); taken += stride) {
      const auto keys = next;
      next = fetch_two(taken + stride);  // on its way while these are scanned
      const Match<A> first(logit_of(keys[0]));
      const Match<A> second(logit_of(keys[1]));
      const double both_miss = first.exact_miss() * second.exact_miss();
      const A before = A(lanes.scan(unmatched, both_miss, [](double a, double b) { return a * b; }));
      visit(Turn{keys[0].key, first.hit, before * first.hit, keys[0].gradient},
            Turn{keys[1].key, second.hit, before * first.miss * second.hit, keys[1].gradient});
    }
    return taken;
  }

  /// Writes zeros for the keys from turn `taken` on, which are the two ends of the row.
  TESSERA_HOST_DEVICE void clear_from(int taken, T* row) const {
    if (taken >= keys_) return;
    const int left_of_query = taken <= paired_        ? (taken - 1) / 2
                              : 2 * place_ == paired_ ? place_
                                                      : taken - keys_ + place_;
    const int begin = place_ - left_of_query;
    for (int key = lanes.lane; key < begin; key += Scanners::count) row[key] = T(0);
    for (int key = begin + taken + lanes.lane; key < keys_; key += Scanners::count) row[key] = T(0);
  }

  TESSERA_HOST_DEVICE bool is_in_front(int key) const { return key > place_; }

  Scanners lanes;

 private:
  /// The sides alternate until one ends.
  TESSERA_HOST_DEVICE int key_at(int turn) const {
    if (turn <= paired_) return turn % 2 == 1 ? place_ + (turn + 1) / 2 : place_ - turn / 2;
    return 2 * place_ == paired_ ? turn : keys_ - 1 - turn;
  }

  struct Fetched {
    int key = -1;
    bool hidden = true;
    T value{};
    T gradient{};
  };

  TESSERA_HOST_DEVICE A logit_of(const Fetched& own) const {
    const bool hidden = own.hidden || (terms_.hides_diagonal && own.key == place_);
    return hidden ? -infinity<A> : terms_.scale * A(own.value) + (own.key > place_ ? terms_.front : terms_.back);
  }

  TESSERA_HOST_DEVICE Fetched fetch(int turn, const T* gradients) const {
    if (turn >= keys_) return {};
    const int key = key_at(turn);
    return {key, mask_ != nullptr && mask_[key], values_[key], gradients != nullptr ? gradients[key] : T{}};
  }

  RowTerms<A> terms_;
  const T* values_;
  const bool* mask_;
  int keys_;
  int place_;
  int paired_;  ///< The last turn at which both sides still have keys.
};

template <class T>
struct GeometricActivation {
  Logits<T> logits;
  T* weights;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row, const RowTerms<Wide<T>>& terms = {}) const {
    using A = Wide<T>;
    const Outward<T> keys(logits, row, terms);
    T* const out = weights + row * logits.keys;
    const auto write = [&](A factor) {
      double total = 0;
      const int taken = keys.scan(nullptr, [&](const auto& first, const auto& second) {
        if (first.key >= 0) out[first.key] = T(first.weight * factor);
        if (second.key >= 0) out[second.key] = T(second.weight * factor);
        total += first.weight + second.weight;
      });
      keys.clear_from(taken, out);
      return taken < logits.keys ? A(1) : A(keys.lanes.sum(total));  // what is spent sums to 1
    };
    const A inverse = Normalizer<A>(write(1), logits.normalize).inverse;
    if (inverse == 1) return;
    if constexpr (std::is_same_v<T, A>) {
      team.sync();
      team.each(logits.keys, [&](int64_t key) { out[key] *= inverse; });
    } else {
      write(inverse);  // so that they are rounded once
    }
  }
};

/// With w = weight · its gradient, a logit's gradient is its own w less σ(z) times the w of its turn and all later
/// ones.
template <class T>
struct GeometricActivationGradient {
  Logits<T> logits;
  const T* d_weights;
  T* d_logits;
  /// Optional, like the next. They may lie in place of the logits, and `d_logits` in place of `d_weights`.
  T* weights = nullptr;
  T* side_sums = nullptr;  ///< [rows, 2]: of `d_logits`, over the keys up to the query and over those after it.

  TESSERA_HOST_DEVICE void operator()(const auto& /*team*/, int64_t row, const RowTerms<Wide<T>>& terms = {}) const {
    using A = Wide<T>;
    const Outward<T> keys(logits, row, terms);
    const T* const in = d_weights + row * logits.keys;
    T* const out = d_logits + row * logits.keys;

    double total = 0;
    double product = 0;
    keys.scan(in, [&](const auto& first, const auto& second) {
      total += first.weight + second.weight;
      product += first.weight * first.gradient + second.weight * second.gradient;
    });
    total = keys.lanes.sum(total);
    product = keys.lanes.sum(product);
    const Normalizer<A> normalizer(A(total), logits.normalize);
    const A shift = normalizer.divides ? A(product / total) : A(0);

    double remaining = (product - shift * total) * normalizer.inverse;
    A back = 0;
    A front = 0;
    const auto give = [&](const auto& turn, A term, A onward) {
      if (turn.key < 0) return;
      // Once so little is unmatched, `onward` is all rounding error, which would reach every farther key.
      const bool faded = turn.weight < turn.hit * std::numeric_limits<A>::epsilon();
      const A d_logit = term - turn.hit * (faded ? term : onward);
      out[turn.key] = T(d_logit);
      if (weights != nullptr) weights[row * logits.keys + turn.key] = T(turn.weight * normalizer.inverse);
      front += keys.is_in_front(turn.key) ? d_logit : 0;
      back += keys.is_in_front(turn.key) ? 0 : d_logit;
    };
    const int taken = keys.scan(in, [&](const auto& first, const auto& second) {
      const A first_term = first.weight * normalizer.inverse * (first.gradient - shift);
      const A second_term = second.weight * normalizer.inverse * (second.gradient - shift);
      const A onward = A(keys.lanes.scan(remaining, -(first_term + second_term), Add{}));
      give(first, first_term, onward);
      give(second, second_term, onward - first_term);
    });
    if (weights != nullptr) keys.clear_from(taken, weights + row * logits.keys);
    keys.clear_from(taken, out);
    if (side_sums == nullptr) return;
    const double sums[] = {keys.lanes.sum(back), keys.lanes.sum(front)};
    if (keys.lanes.lane == 0) side_sums[2 * row] = T(A(sums[0])), side_sums[2 * row + 1] = T(A(sums[1]));
  }
};

}  // namespace tessera::kernel
