// The three ways to compute geometric attention, between which attention.cpp chooses. No size is 0.
#pragma once

#include <tessera/ops/geometric/attention_kernels.h>
#include <tessera/ops/geometric/geometric.h>

namespace tessera::geometric {

template <class T>
kernel::Heads<T> heads_of(const Tensor& x) {
  if (!x.defined()) return {};
  return {x.data<T>(), x.size(1), x.strides()[0], x.strides()[1], x.strides()[2]};
}

template <class T>
kernel::Bias<T> bias_of(const Tensor& x) {
  if (x.defined() && x.dtype() == dtype_of<T>()) return {.narrow = heads_of<T>(x)};
  return {.wide = heads_of<Wide<T>>(x)};
}

/// Contiguous rows of `depth`, one for each of `model`'s, and in their order in memory.
inline Tensor empty_rows_like(const Tensor& model, int64_t depth) {
  Strides strides = dense_strides_like({model.size(0), model.size(1), model.size(2)},
                                       {model.strides().begin(), model.strides().end() - 1});
  for (int64_t& stride : strides) stride *= depth;
  strides.push_back(1);
  return empty_strided({model.size(0), model.size(1), model.size(2), depth}, strides, model.options());
}

/// Checked inputs. The rows of `q`, `k` and `v` are contiguous, and the biases have their type or the wide one.
struct Problem {
  Tensor q;
  Tensor k;
  Tensor v;
  GeometricAttentionOptions options;

  int64_t heads() const { return q.size(0) * q.size(1); }
  int64_t rows() const { return heads() * q.size(2); }

  template <class T>
  kernel::Attention<T> arguments() const {
    return {.q = heads_of<T>(q),
            .k = heads_of<T>(k),
            .v = heads_of<T>(v),
            .back = bias_of<T>(options.back),
            .front = bias_of<T>(options.front),
            .padding = options.padding.data<bool>(),
            .heads = heads(),
            .queries = static_cast<int>(q.size(2)),
            .keys = static_cast<int>(k.size(2)),
            .depth = static_cast<int>(q.size(3)),
            .value_depth = static_cast<int>(v.size(3)),
            .offset = static_cast<int>(options.pos_offset),
            .scale = static_cast<Wide<T>>(options.scale.value_or(1)),
            .normalize = options.normalize,
            .hide_diagonal = options.hide_diagonal};
  }
};

/// What a forward pass leaves for its backward pass.
struct Kept {
  Tensor results;  ///< Unrounded and contiguous.
  Tensor totals;   ///< Of each query's raw weights.
  Tensor reach;    ///< int32 [heads, ...]: how far the scan went.
};

struct Gradients {
  Tensor q;
  Tensor k;
  Tensor v;
};

/// For every type and device. `carries` is room for each query's `kernel::Carry`, which gets the biases' gradients.
Kept attend_in_bands(const Problem& problem, const Tensor& result);
Gradients differentiate_in_bands(const Problem& problem, const Kept& kept, const Tensor& d_result,
                                 const Tensor& carries);

/// On tensor cores: bfloat16, with every row at a multiple of 16 bytes. It keeps the results only if `keep`.
Kept attend_in_tiles(const Problem& problem, const Tensor& result, bool keep);
Gradients differentiate_in_tiles(const Problem& problem, const Kept& kept, const Tensor& d_result,
                                 const Tensor& carries);

/// For every type and device, with no early stop but the activation's. It keeps nothing. The contiguous
/// `d_sides` [B, H, M, 2] gets the gradients of `back` and `front`.
void attend_by_gemms(const Problem& problem, const Tensor& result);
Gradients differentiate_by_gemms(const Problem& problem, const Tensor& d_result, const Tensor& d_sides);

template <class A>
kernel::Carry<A>* carries_of(const Tensor& carries) {
  return static_cast<kernel::Carry<A>*>(carries.raw());
}

}  // namespace tessera::geometric
