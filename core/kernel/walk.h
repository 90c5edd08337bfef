#pragma once

#include <algorithm>
#include <array>
#include <span>

#include <tessera/core/bfloat16.h>
#include <tessera/core/shape.h>

namespace tessera::kernel {

/// The `run_width` of an element kernel on these types.
template <class... T>
constexpr int run_width_of = 16 / std::max({size_t{2}, sizeof(T)...});

/// Where one element lies in each of N tensors.
template <int N>
struct Offsets {
  int64_t of[N];

  TESSERA_HOST_DEVICE int64_t operator[](int operand) const { return of[operand]; }
};

/// A way through the elements of N strided tensors of one shape. Axis 0 is the innermost.
template <int N>
struct Walk {
  int64_t count;
  int rank;  ///< At least 1.
  int64_t sizes[max_rank];
  int64_t strides[N][max_rank];

  TESSERA_HOST_DEVICE Offsets<N> at(int64_t index) const {
    // A GPU divides 32-bit numbers several times faster.
    return count <= UINT32_MAX ? locate(static_cast<uint32_t>(index)) : locate(index);
  }

  template <class Index>
  TESSERA_HOST_DEVICE Offsets<N> locate(Index index) const {
    Offsets<N> offsets{};
    for (int axis = 0; axis < rank; ++axis) {
      const Index outer = axis + 1 < rank ? index / static_cast<Index>(sizes[axis]) : 0;
      const int64_t position = index - outer * static_cast<Index>(sizes[axis]);
      for (int operand = 0; operand < N; ++operand) offsets.of[operand] += position * strides[operand][axis];
      index = outer;
    }
    return offsets;
  }
};

/// Reorders the axes to follow the first tensor's memory, innermost first, and joins those that every tensor
/// traverses as one.
void simplify_axes(Shape& shape, std::span<Strides> strides);

template <int N>
Walk<N> make_walk(Shape shape, std::array<Strides, N> strides) {
  Walk<N> walk{.count = element_count(shape)};
  simplify_axes(shape, strides);
  walk.rank = static_cast<int>(shape.size());
  for (int axis = 0; axis < walk.rank; ++axis) {
    walk.sizes[axis] = shape[axis];
    for (int operand = 0; operand < N; ++operand) walk.strides[operand][axis] = strides[operand][axis];
  }
  return walk;
}

}  // namespace tessera::kernel
