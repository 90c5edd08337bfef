#pragma once

#include <string_view>
#include <vector>

#include <tessera/ops/margin/head.h>

namespace tessera {

/// Consecutive rows of a shard.
struct Chunk {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
};

/// A checked shard in the form that the kernels read, cut into chunks that fit the workspace.
class ClassRows {
 public:
  ClassRows(const Tensor& features, const ClassShard& shard, const HeadOptions& options);

  /// "fc_classify" or "arcmargin_classify", for errors.
  std::string_view name() const { return unit() ? "arcmargin_classify" : "fc_classify"; }
  const HeadOptions& options() const { return options_; }
  /// Whether features and rows are normalised.
  bool unit() const { return options_.kind == HeadKind::arcface; }
  /// From a score to its logit.
  double scale() const { return unit() ? options_.scale : 1; }

  /// The weight and the bias are contiguous, and float32 or float64.
  const ClassShard& shard() const { return shard_; }
  int64_t count() const { return shard_.weight.size(0); }
  int64_t width() const { return shard_.weight.size(1); }
  /// The type of the matrix products, and the type of everything else.
  TensorOptions narrow() const { return {narrow_, shard_.weight.device()}; }
  TensorOptions wide() const { return shard_.weight.options(); }

  /// They depend on the sizes and the options alone, never on the free memory, so results repeat.
  const std::vector<Chunk>& chunks() const { return chunks_; }
  /// The rows that scores are products with.
  Tensor operand(Chunk chunk) const;
  /// `features` in the wide type, normalised if the rows are. Gradients flow through it.
  Tensor prepare(const Tensor& features) const;

 private:
  void check(const Tensor& features) const;
  void cut(int64_t samples);

  ClassShard shard_;
  HeadOptions options_;
  DType narrow_;
  std::vector<Chunk> chunks_;
};

}  // namespace tessera
