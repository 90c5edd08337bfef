#pragma once

#include <memory>

#include <tessera/core/autograd.h>
#include <tessera/ops/margin/scores.h>
#include <tessera/ops/margin/update_kernels.h>

namespace tessera {

/// The gradient of a shard's weight or bias, which is 0 outside the scored rows and is never held whole.
class ClassGradient : public FactoredGradient {
 public:
  /// Which rows it has.
  struct Layout {
    Tensor sample;  ///< Undefined if it has them all.
    int64_t centres;
    int64_t width;
    bool unit;  ///< Tiles hold the gradient of the normalised rows.
    std::vector<Chunk> chunks;

    kernel::RowMap map(Chunk chunk) const { return {sample.data<int64_t>(), centres, chunk.begin}; }
  };

  const Layout& layout() const { return layout_; }

  /// Writes a chunk's rows to a contiguous tile.
  virtual void write_tile(Chunk chunk, const Destination& tile) const = 0;
  void materialize(const Destination& destination) const override;

  /// Multiplies it by `factor`, which is one value of its type.
  virtual void rescale(const Tensor& factor) const = 0;

  /// One float64, which is finite if the gradient is.
  virtual Tensor finite_check() const;

  /// Throws if the weight has changed since it was scored, which leaves the factors meaningless.
  virtual void require_current() const {}

 protected:
  ClassGradient(Layout layout, TensorOptions options) : layout_(std::move(layout)), options_(options) {}
  /// From a tile to the gradient of the parameter's own rows.
  virtual Tensor finish_tile(Chunk /*chunk*/, const Tensor& tile) const { return tile; }

 private:
  Layout layout_;
  TensorOptions options_;
};

/// The gradient of sample b's score of row r is E[r, b] * others[b] + (r is b's label) * label[b] + all[b].
struct ScoreGradients {
  Tensor others;
  Tensor label;
  Tensor all;  ///< Optional.
};

/// Held as factors: a row is the sum over the samples of its score's gradient times `inputs`. With the features as
/// inputs it is the weight's gradient.
class ProductGradient : public ClassGradient {
 public:
  /// `bias` is the bias's gradient from the same scores, if there is one.
  ProductGradient(const std::shared_ptr<const Scores>& scores, const Tensor& inputs, const ScoreGradients& of,
                  const std::shared_ptr<const ClassGradient>& bias = nullptr);

  /// Makes the whole update from the sum of `parts` without tiles, if they allow it, and says whether it has.
  template <class S>
  static bool update_on_hopper(const std::vector<const ClassGradient*>& parts, kernel::UpdateRows<S> update);

  void write_tile(Chunk chunk, const Destination& tile) const override;
  void rescale(const Tensor& factor) const override;
  Tensor finite_check() const override;
  void require_current() const override;

 protected:
  /// The exponentials times `others_`, for a chunk.
  void multiply(Chunk chunk, const Destination& tile) const;

  mutable Tensor product_;  ///< That for all rows, if it is known. The weight's update may make the bias's in passing.

 private:
  Tensor finish_tile(Chunk chunk, const Tensor& tile) const override;

  std::shared_ptr<const Scores> scores_;
  Tensor others_;  // [columns, width], narrow: the normaliser is folded in here, since E would underflow with it
  Tensor labels_;  // [samples, width], wide
  Tensor common_;  // [1, width], wide; optional: what every row gets
  int64_t weight_version_;
  std::shared_ptr<const ProductGradient> bias_;
};

/// Held as a matrix of the rows that it has.
class StoredGradient : public ClassGradient {
 public:
  StoredGradient(Layout layout, const Tensor& rows)
      : ClassGradient(std::move(layout), {wide(rows.dtype()), rows.device()}), rows_(rows) {}

  void write_tile(Chunk chunk, const Destination& tile) const override;
  void rescale(const Tensor& factor) const override;

 private:
  Tensor rows_;
};

/// The bias's gradient, which stays right when the weight is updated before it.
std::shared_ptr<const ClassGradient> bias_gradient(const std::shared_ptr<const Scores>& scores,
                                                   const ScoreGradients& of);

/// The sum of gradients with different samples out of `classes`, for an update: each class has one slot in it.
std::shared_ptr<const ClassGradient> join_samples(const std::vector<const ClassGradient*>& parts, int64_t classes,
                                                  TensorOptions options);

}  // namespace tessera
