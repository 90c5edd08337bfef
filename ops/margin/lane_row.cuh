// A warp holds a whole class row in registers, so every value is read once, 16 bytes at a time, and all of a row's
// loads are in flight before its first reduction.
#pragma once

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/margin/update_kernels.h>

namespace tessera::kernel {

template <class To, class From>
__device__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// One lane's share of a row. Values past the row's end are 0.
struct LaneRow {
  static constexpr int quads = widest_row_in_registers / (32 * 4);
  Pack<float, 4> values[quads];

  __device__ static void each(const auto& visit) {
#pragma unroll
    for (int quad = 0; quad < quads; ++quad) visit(quad, static_cast<int>(quad * 32 + threadIdx.x % 32) * 4);
  }

  __device__ LaneRow(const float* matrix, int64_t at, int width) {
    each(
        [&](int quad, int column) { values[quad] = load_optional<4>(column < width ? matrix : nullptr, at + column); });
  }

  /// From memory that is used once, and should leave the cache first. So are all the rows that are written.
  __device__ static LaneRow stream(const float* matrix, int64_t at, int width) {
    LaneRow row(nullptr, 0, 0);
    each([&](int quad, int column) {
      if (matrix == nullptr || column >= width) return;
      row.values[quad] = same_bits<Pack<float, 4>>(__ldcs(reinterpret_cast<const float4*>(matrix + at + column)));
    });
    return row;
  }

  __device__ void write(float* matrix, int64_t at, int width) const {
    each([&](int quad, int column) {
      if (matrix == nullptr || column >= width) return;
      __stcs(reinterpret_cast<float4*>(matrix + at + column), same_bits<float4>(values[quad]));
    });
  }

  __device__ void add(const float* row, int width) {
    each([&](int quad, int column) {
      const Pack<float, 4> term = load_optional<4>(column < width ? row : nullptr, column);
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) values[quad][i] += term[i];
    });
  }

  __device__ float dot(const LaneRow& other) const {
    float sum = 0;
    each([&](int quad, int) {
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) sum = fmaf(values[quad][i], other.values[quad][i], sum);
    });
    return on_cuda::warp_reduce(sum, Add{});
  }
};

/// The update's rule, in a form from which the compiler drops AdamW's code where there is no second moment.
template <bool SecondMoment>
__device__ Stepper<float> stepper_of(const UpdateRows<float>& u) {
  UpdateRule rule = u.rule;
  if (!SecondMoment && rule.kind != UpdateRule::Kind::nesterov) rule.kind = UpdateRule::Kind::sgd;
  return {rule, *u.lr, u.steps};
}

__device__ inline void write_copy(const UpdateRows<float>& u, int64_t at, const LaneRow& w) {
  if (u.copy == nullptr) return;
  const float inverse = u.unit_copy ? UnitMap<float>(w.dot(w)).inverse : 1;
  LaneRow::each([&](int quad, int column) {
    Pack<bfloat16, 4> rounded;
    TESSERA_EACH_LANE
    for (int i = 0; i < 4; ++i) rounded[i] = bfloat16(w.values[quad][i] * inverse);
    if (column < u.width) __stcs(reinterpret_cast<uint2*>(u.copy + at + column), same_bits<uint2>(rounded));
  });
}

/// A row of the weight and of its state, whose first element is number `at`.
template <bool SecondMoment>
struct RowUpdate {
  const UpdateRows<float>& u;
  int64_t at;
  int width = static_cast<int>(u.width);
  LaneRow w = LaneRow::stream(u.weight, at, width);
  LaneRow first = LaneRow::stream(u.first, at, width);
  LaneRow second = LaneRow::stream(SecondMoment ? u.second : nullptr, at, width);

  __device__ void apply(const Stepper<float>& step, const LaneRow& g) {
    const UnitMap<float> map(u.unit ? w.dot(w) : 1);
    const float dot = u.unit ? w.dot(g) : 0;
    LaneRow::each([&](int quad, int column) {
      if (column >= width) return;
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) {
        float& weight = w.values[quad][i];
        weight =
            step(weight, map.gradient(weight, g.values[quad][i], dot), first.values[quad][i], second.values[quad][i]);
      }
    });
    w.write(u.weight, at, width);
    first.write(u.first, at, width);
    if (SecondMoment) second.write(u.second, at, width);
    write_copy(u, at, w);
  }
};

}  // namespace tessera::kernel
