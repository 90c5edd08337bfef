#pragma once

#include <string_view>
#include <vector>

#include <tessera/ops/margin/head.h>
#include <tessera/ops/margin/row_kernels.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

/// Consecutive scored rows, of whole classes.
struct Chunk {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  /// Its part of a tensor that has a value for each row, or is undefined.
  Tensor of(const Tensor& rows) const { return rows.defined() ? slice(rows, 0, begin, end) : rows; }
};

std::vector<Chunk> cut_into_chunks(int64_t count, int64_t size);

/// The shape and the type of a weight's compute copy.
std::pair<Shape, TensorOptions> unit_rows_of(const Tensor& weight);

/// The rows of a checked shard that a batch is scored against, in chunks that fit the workspace: every centre of every
/// class, or of the sampled ones.
class ClassRows {
 public:
  /// `labels` are needed only with sampling.
  ClassRows(const Tensor& features, const ClassShard& shard, const HeadOptions& options, const Tensor& labels = {},
            const Sampling& sampling = {});

  /// The same rows outside autograd. A weight owns its factored gradient, which therefore must not own the weight.
  ClassRows detached() const;

  /// "fc_classify" or "arcmargin_classify", for errors.
  std::string_view name() const { return unit() ? "arcmargin_classify" : "fc_classify"; }
  const HeadOptions& options() const { return options_; }
  /// Whether features and rows are normalised.
  bool unit() const { return options_.kind == HeadKind::arcface; }
  /// From a score to its logit.
  double scale() const { return unit() ? options_.scale : 1; }

  /// The weight and the bias are contiguous, and of the wide type but for a weight that is stored in bfloat16.
  const ClassShard& shard() const { return shard_; }
  int64_t centres() const { return shard_.weight.rank() == 3 ? shard_.weight.size(1) : 1; }
  int64_t width() const { return shard_.weight.size(-1); }
  /// From `sample_classes`; undefined without sampling.
  const Tensor& sample() const { return sample_; }
  int64_t slots() const { return (sample_.defined() ? sample_ : shard_.weight).size(0); }
  int64_t count() const { return slots() * centres(); }
  /// The type of the matrix products, and the type of everything else.
  TensorOptions narrow() const { return {narrow_, shard_.weight.device()}; }
  TensorOptions wide() const { return {tessera::wide(narrow_), shard_.weight.device()}; }

  /// Whether the kernels of hopper_kernels.h can take these rows.
  bool suits_hopper() const;
  /// With one centre to a class, smoothing adds the same term to the gradient of every row, and needs only their sum.
  /// With more, it goes to each sample's closest centre, and so is taken off the exponentials.
  bool smooths_by_sum() const { return options_.label_smoothing > 0 && centres() == 1; }
  bool smooths_by_floor() const { return options_.label_smoothing > 0 && centres() > 1; }

  /// They depend on the sizes and the options alone, never on the free memory, so results repeat.
  const std::vector<Chunk>& chunks() const { return chunks_; }
  kernel::RowMap map(Chunk chunk) const { return {sample_.data<int64_t>(), centres(), chunk.begin}; }
  /// A chunk's rows of the weight, and the form of them that scores are products with.
  Tensor weights(Chunk chunk) const { return take(shard_.weight, chunk); }
  Tensor operand(Chunk chunk) const;
  /// Whether `operand` is a view of the compute copy, so that a chunk of any size costs nothing.
  bool has_whole_operand() const { return shard_.compute_copy.defined() && !options_.precision && !sample_.defined(); }
  /// [count], if the shard keeps them and no rows are sampled. With them a kernel can read `weights` as they are
  /// stored.
  Tensor inverse_lengths() const;
  /// What each scored row adds to its logits: its bias, or minus infinity for an unused slot. Undefined if all are 0.
  Tensor offsets() const;
  /// `features` in the wide type, normalised if the rows are. Gradients flow through it.
  Tensor prepare(const Tensor& features) const;

 private:
  void check(const Tensor& features) const;
  void cut(int64_t samples);
  Tensor take(const Tensor& rows, Chunk chunk) const;

  ClassShard shard_;
  HeadOptions options_;
  DType narrow_;
  Tensor sample_;
  std::vector<Chunk> chunks_;
};

}  // namespace tessera
