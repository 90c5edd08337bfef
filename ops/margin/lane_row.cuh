// A class row in the registers of 8, 16 or 32 lanes, so that every value is read once, 16 bytes at a time, and all of
// the weight's loads are in flight before its first reduction.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/update_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel {

using tiles::same_bits;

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

using RowStepper = Stepper<float, /*Quick=*/true>;

/// The update's rule, in a form from which the compiler drops either AdamW's code or SGD's.
template <bool SecondMoment, class S>
__device__ RowStepper stepper_of(const UpdateRows<S>& u) {
  UpdateRule rule = u.rule;
  if (SecondMoment) rule.kind = UpdateRule::Kind::adamw;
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

  __device__ int first_column() const { return first_column_; }

  /// `gradient(offset)` gives the run at that constant from `first_column()`. To spare the registers,
  /// the gradient and the moments come in batches, and so most of the gradient is read twice. `near_the_end()` is
  /// called once, some microseconds before that.
  template <bool SecondMoment>
  __device__ void update(const RowStepper& step, const auto& gradient, const auto& near_the_end) {
    constexpr int batch = SecondMoment ? 2 : 4;
    uint4 firsts[batch];
    uint4 seconds[batch];
    constexpr int gradient_batch = batch * 4 / run;
    Run gradients[gradient_batch];
    const auto read_moments = [&](int from) {
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        firsts[i] = read(u_.first, from + i);
        seconds[i] = read(SecondMoment ? u_.second : nullptr, from + i);
      }
    };
    const auto read_gradients = [&](int from) {
#pragma unroll
      for (int i = 0; i < gradient_batch; ++i)
        gradients[i] = has(from + i) ? gradient((from + i) * Lanes * run) : Run{};
    };
    read_moments(0);
    const RowRounding<S> round(u_.rounding, u_.run_step, u_.first_weight_row + row_, first_column_);
    float squares = 0;
    float dot = 0;
#pragma unroll
    for (int i = runs - 1; i >= 0; --i) {
      if (i % gradient_batch == gradient_batch - 1) read_gradients(i + 1 - gradient_batch);
      add_products(squares, weights(i), weights(i));
      add_products(dot, weights(i), gradients[i % gradient_batch]);
    }
    squares = over_lanes(squares), dot = over_lanes(dot);
    const bool is_radial_kept = !u_.unit || squares < shortest_squared_length;
    const float inverse = u_.unit ? inverse_length(squares) : 1;
    const float along = is_radial_kept ? 0 : dot * inverse * inverse;
#pragma unroll
    for (int i = 0; i < runs; ++i) {
      if (i > 0 && i % batch == 0) read_moments(i);
      if (i > 0 && i % gradient_batch == 0) read_gradients(i);
      if (i == runs - batch) near_the_end();
      if (!has(i)) continue;
      const Run& g = gradients[i % gradient_batch];
      Run first = widened(firsts[i % batch]);
      Run second = widened(seconds[i % batch]);
      Run w = weights_anew(i);
      TESSERA_EACH_LANE
      for (int j = 0; j < run; ++j) w[j] = step(w[j], inverse * fmaf(-along, w[j], g[j]), first[j], second[j]);
      weights_[i] = write(u_.weight, i, w, round, Stored::weight);
      if (u_.first != nullptr) write(u_.first, i, first, round, Stored::first);
      if (SecondMoment) write(u_.second, i, second, round, Stored::second);
    }
  }

  __device__ void write_copy() const {
    if constexpr (std::is_same_v<S, bfloat16>) {
      if (u_.inverse_lengths == nullptr) return;
      const float inverse = inverse_length(squared_length());
      if (first_column_ == 0 && row_ >= 0) u_.inverse_lengths[row_] = inverse;
    } else if (u_.copy != nullptr) {
      const float inverse = u_.unit_copy ? inverse_length(squared_length()) : 1;
#pragma unroll
      for (int i = 0; i < runs; ++i) {
        Pack<bfloat16, run> rounded;
        TESSERA_EACH_LANE
        for (int j = 0; j < run; ++j) rounded[j] = bfloat16(weights(i)[j] * inverse);
        if (has(i)) __stcs(reinterpret_cast<uint2*>(at(u_.copy, i)), same_bits<uint2>(rounded));
      }
    }
  }

 private:
  __device__ bool has(int i) const { return i * Lanes * run < remaining_; }
  /// The sum stays opaque, or the compiler would form each run's address anew.
  template <class T>
  __device__ T* at(T* matrix, int i) const {
    T* own = matrix + first_;
    asm("" : "+l"(own));
    return own + i * Lanes * run;
  }

  /// The memory is used once, and should leave the cache first. What is absent reads as 0.
  __device__ uint4 read(const S* matrix, int i) const {
    return matrix != nullptr && has(i) ? __ldcs(reinterpret_cast<const uint4*>(at(matrix, i))) : uint4{};
  }

  __device__ uint4 write(S* matrix, int i, const Run& values, const RowRounding<S>& round, Stored array) const {
    Pack<uint32_t, 4> words;
    TESSERA_EACH_LANE
    for (int j = 0; j < 4; ++j) {
      if constexpr (std::is_same_v<S, float>) {
        words[j] = __float_as_uint(values[j]);
      } else {
        const auto dithered = [&](int k) { return round.dithered(values[k], array, i * Lanes * run + k); };
        words[j] = __byte_perm(dithered(2 * j), dithered(2 * j + 1), 0x7632);
      }
    }
    __stcs(reinterpret_cast<uint4*>(at(matrix, i)), same_bits<uint4>(words));
    return same_bits<uint4>(words);
  }

  __device__ static Run widened(uint4 words) { return tiles::floats_of(same_bits<Pack<S, run>>(words)); }

  __device__ Run weights(int i) const { return widened(weights_[i]); }

  /// By other instructions, or the compiler would keep the weights widened all along, in twice the registers.
  __device__ Run weights_anew(int i) const {
    if constexpr (std::is_same_v<S, float>) {
      return weights(i);
    } else {
      const auto words = same_bits<Pack<uint32_t, 4>>(weights_[i]);
      Run values;
      TESSERA_EACH_LANE
      for (int j = 0; j < run; ++j)
        asm("prmt.b32 %0, %1, 0, %2;"
            : "=r"(reinterpret_cast<uint32_t&>(values[j]))
            : "r"(words[j / 2]), "r"(j % 2 == 0 ? 0x1044 : 0x3244));
      return values;
    }
  }

  /// `UnitMap`'s, with a shorter chain of instructions.
  static constexpr float shortest_squared_length = 1e-24F;
  __device__ static float inverse_length(float squares) {
    return squares < shortest_squared_length ? 1e12F : rsqrtf(squares);
  }

  __device__ static void add_products(float& sum, const Run& a, const Run& b) {
    TESSERA_EACH_LANE
    for (int j = 0; j < run; ++j) sum = fmaf(a[j], b[j], sum);
  }

  __device__ static float over_lanes(float sum) {
#pragma unroll
    for (int distance = 1; distance < Lanes; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  }

  __device__ float squared_length() const {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < runs; ++i) add_products(sums[i % 2], weights(i), weights(i));
    return over_lanes(sums[0] + sums[1]);
  }

  const UpdateRows<S>& u_;
  int64_t row_;
  int first_column_;
  int64_t first_;
  int remaining_;        // the columns from this lane's first on
  uint4 weights_[runs];  // as they are stored
};

}  // namespace tessera::kernel
