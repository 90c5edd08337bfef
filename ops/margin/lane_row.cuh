// A class row in the registers of 8, 16 or 32 lanes, so that every value is read once, 16 bytes at a time, and all of
// the weight's loads are in flight before its first reduction.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/update_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel {

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Two values to a word, which the compiler does not find for itself.
template <class T, int Width>
__device__ Pack<float, Width> floats_of(const Pack<T, Width>& stored) {
  if constexpr (std::is_same_v<T, float>) {
    return stored;
  } else {
    const auto words = same_bits<Pack<tiles::Pair, Width / 2>>(stored);
    Pack<float2, Width / 2> pairs;
    TESSERA_EACH_LANE
    for (int i = 0; i < Width / 2; ++i) pairs[i] = tiles::values_of(words[i]);
    return same_bits<Pack<float, Width>>(pairs);
  }
}

/// Returns `choose(has_second_moment, lanes)` for an update, with both as types of constants.
template <class S>
auto choose_variant(const UpdateRows<S>& u, const auto& choose) {
  const auto with = [&](auto lanes) {
    return u.second != nullptr ? choose(std::true_type{}, lanes) : choose(std::false_type{}, lanes);
  };
  if (u.width > widest_row_in_registers / 2) return with(std::integral_constant<int, 32>{});
  if (u.width > widest_row_in_registers / 4) return with(std::integral_constant<int, 16>{});
  return with(std::integral_constant<int, 8>{});
}

/// The update's rule, in a form from which the compiler drops AdamW's code where there is no second moment.
template <bool SecondMoment, class S>
__device__ Stepper<float> stepper_of(const UpdateRows<S>& u) {
  UpdateRule rule = u.rule;
  if (!SecondMoment && rule.kind != UpdateRule::Kind::nesterov) rule.kind = UpdateRule::Kind::sgd;
  return {rule, *u.lr, u.steps};
}

/// One lane's share of a row of the weight. All lanes of a warp call every member, and those of row -1 touch nothing.
template <class S, int Lanes>
class LaneRow {
 public:
  static constexpr int run = 16 / sizeof(S);
  static constexpr int runs = widest_row_in_registers / 32 / run;
  using Run = Pack<float, run>;

  __device__ LaneRow(const UpdateRows<S>& u, int64_t row)
      : u_(u),
        row_(row),
        first_column_(threadIdx.x % Lanes * run),
        first_(row * u.width + first_column_),
        remaining_(row >= 0 ? static_cast<int>(u.width) - first_column_ : 0) {
#pragma unroll
    for (int i = 0; i < runs; ++i) weights_[i] = read(u.weight, i);
  }

  /// `gradient(column)` gives a run. It is asked twice, and the moments come in batches, to spare the registers.
  template <bool SecondMoment>
  __device__ void update(const Stepper<float>& step, const auto& gradient) {
    constexpr int batch = SecondMoment ? 2 : 4;
    uint4 firsts[batch];
    uint4 seconds[batch];
    const auto read_moments = [&](int from) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        firsts[i] = read(u_.first, from + i);
        seconds[i] = read(SecondMoment ? u_.second : nullptr, from + i);
      }
    };
    read_moments(0);
    const RowRounding<S> round(u_.rounding, u_.run_step, u_.first_weight_row + row_);
    const UnitMap<float> map(u_.unit ? squared_length() : 1);
    const float dot = u_.unit ? dot_with(gradient) : 0;
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      if (i > 0 && i % batch == 0) read_moments(i);
      if (!has(i)) continue;
      const Run g = gradient(column(i));
      Run first = widened(firsts[i % batch]);
      Run second = widened(seconds[i % batch]);
      Run w = widened(weights_[i]);
      TESSERA_EACH_LANE
      for (int j = 0; j < run; ++j) w[j] = step(w[j], map.gradient(w[j], g[j], dot), first[j], second[j]);
      weights_[i] = write(u_.weight, i, w, round, Stored::weight);
      if (u_.first != nullptr) write(u_.first, i, first, round, Stored::first);
      if (SecondMoment) write(u_.second, i, second, round, Stored::second);
    }
  }

  __device__ void write_copy() const {
    if constexpr (std::is_same_v<S, bfloat16>) {
      if (u_.inverse_lengths == nullptr) return;
      const float inverse = UnitMap<float>(squared_length()).inverse;
      if (first_column_ == 0 && row_ >= 0) u_.inverse_lengths[row_] = inverse;
    } else if (u_.copy != nullptr) {
      const float inverse = u_.unit_copy ? UnitMap<float>(squared_length()).inverse : 1;
#pragma unroll
      for (int i = 0; i < runs; ++i) {
        Pack<bfloat16, run> rounded;
        TESSERA_EACH_LANE
        for (int j = 0; j < run; ++j) rounded[j] = bfloat16(widened(weights_[i])[j] * inverse);
        if (has(i)) __stcs(reinterpret_cast<uint2*>(u_.copy + at(i)), same_bits<uint2>(rounded));
      }
    }
  }

 private:
  __device__ int column(int i) const { return first_column_ + i * Lanes * run; }
  __device__ bool has(int i) const { return i * Lanes * run < remaining_; }
  __device__ int64_t at(int i) const { return first_ + i * Lanes * run; }

  /// The memory is used once, and should leave the cache first. What is absent reads as 0.
  __device__ uint4 read(const S* matrix, int i) const {
    return matrix != nullptr && has(i) ? __ldcs(reinterpret_cast<const uint4*>(matrix + at(i))) : uint4{};
  }

  __device__ uint4 write(S* matrix, int i, const Run& values, const RowRounding<S>& round, Stored array) const {
    Pack<S, run> rounded;
    TESSERA_EACH_LANE
    for (int j = 0; j < run; ++j) rounded[j] = round(values[j], array, column(i) + j);
    __stcs(reinterpret_cast<uint4*>(matrix + at(i)), same_bits<uint4>(rounded));
    return same_bits<uint4>(rounded);
  }

  __device__ static Run widened(uint4 words) { return floats_of(same_bits<Pack<S, run>>(words)); }

  /// `other(i)` gives run i.
  __device__ float sum_of_products(const auto& other) const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      const Run own = widened(weights_[i]);
      const Run values = other(i);
      TESSERA_EACH_LANE
      for (int j = 0; j < run; ++j) sums[j % 2] = fmaf(own[j], values[j], sums[j % 2]);
    }
    float sum = sums[0] + sums[1];
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  }

  __device__ float squared_length() const {
    return sum_of_products([&](int i) { return widened(weights_[i]); });
  }

  __device__ float dot_with(const auto& gradient) const {
    return sum_of_products([&](int i) { return has(i) ? gradient(column(i)) : Run{}; });
  }

  const UpdateRows<S>& u_;
  int64_t row_;
  int first_column_;
  int64_t first_;
  int remaining_;  // the columns from this lane's first on
  uint4 weights_[runs];  // as they are stored
};

}  // namespace tessera::kernel
