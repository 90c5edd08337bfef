#pragma once

#include <memory>

#include <tessera/core/autograd.h>
#include <tessera/ops/margin/scores.h>

namespace tessera {

/// A gradient with a row per class, as factors: row c is the sum over the samples b of
/// (E[c, b] * of_others[b] + (c is b's label) * of_label[b]) * inputs[b].
/// With the features as inputs it is the gradient of the rows that were scored; with ones, that of the bias.
class ClassGradient : public FactoredGradient {
 public:
  ClassGradient(std::shared_ptr<const Scores> scores, const Tensor& inputs, const Tensor& of_others,
                const Tensor& of_label);

  const ClassRows& rows() const { return scores_->rows(); }

  /// Writes a chunk's rows to a contiguous tile. If the rows are normalised, it is the gradient of the unit rows.
  void write_tile(Chunk chunk, const Destination& tile) const;
  void materialize(const Destination& destination) const override;

  /// Throws if the weight has changed since it was scored, which leaves the factors meaningless.
  void require_current() const;

 private:
  std::shared_ptr<const Scores> scores_;
  Tensor others_;  // [columns, width], narrow: the normaliser is folded in here, since E would underflow with it
  Tensor labels_;  // [samples, width], wide
  int64_t weight_version_;
};

}  // namespace tessera
