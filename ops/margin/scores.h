#pragma once

#include <tessera/core/copy.h>
#include <tessera/ops/margin/class_rows.h>

namespace tessera {

/// A batch's exponentials against a shard, E[class, sample] = exp(logit - shift), with 0 at each label. They are made
/// a chunk at a time, and kept if the workspace allows; otherwise they are made again, with the same bits.
class Scores {
 public:
  /// `features` come from `rows.prepare`. `differentiable` says whether the exponentials will be asked for again.
  Scores(ClassRows rows, const Tensor& features, const Tensor& labels, bool differentiable);

  const ClassRows& rows() const { return rows_; }
  const Tensor& features() const { return features_; }
  int64_t samples() const { return features_.size(0); }
  /// The samples, padded to whole packs.
  int64_t columns() const { return shifts_.size(0); }
  /// [columns] each: the label's scored row or -1, and the shift.
  const Tensor& label_rows() const { return label_rows_; }
  const Tensor& shifts() const { return shifts_; }

  /// Goes through the classes, and returns a `kernel::SampleStatistics` per sample as float64 [1, samples, 6].
  /// If `mixture` [columns, D] is defined, it gets E^T times the class rows in the same pass.
  Tensor measure(const Tensor& mixture);

  /// For `smooths_by_floor`: makes E the probabilities minus the smoothed targets, given each sample's
  /// `kernel::SampleResult`.
  void smooth(const Tensor& results, const Tensor& mixture);

  /// For `smooths_by_sum`, after `measure`: the sum of the scored rows, [D].
  const Tensor& row_sum() const { return row_sum_; }

  /// [chunk.size(), columns], with each row times its factor.
  Tensor exponentials(Chunk chunk) const;
  /// [count], or undefined if all are 1. They normalise rows that are multiplied as they are stored.
  const Tensor& row_factors() const { return row_factors_; }

  /// Whether they are all held, so that a chunk of any size costs nothing.
  bool are_kept() const { return kept_.defined(); }

 private:
  /// Which samples' sums a pass adds to the statistics.
  enum class Tally { none, all, stale };

  Tensor room_for(Chunk chunk) const;
  Tensor operand(Chunk chunk) const;
  /// The exponentials, from a chunk's operand.
  Tensor compute(Chunk chunk, const Tensor& operand, Tally tally) const;
  Tensor compute_on_hopper(Chunk chunk, const Tensor& operand, Tally tally, const Destination& mixture = {}) const;
  Tensor products(Chunk chunk, const Tensor& operand) const;
  void exponentiate(Chunk chunk, const Tensor& scores, bool measure_only, Tally tally) const;
  void find_shifts();
  void score_chunks(Tally tally, const Tensor& mixture) const;
  void total_logits() const;

  ClassRows rows_;
  Tensor features_;
  Tensor narrow_features_;
  Tensor label_rows_;
  Tensor shifts_;
  Tensor statistics_;
  Tensor kept_;
  Tensor offsets_;
  Tensor floor_;
  bool on_hopper_;
  Tensor row_factors_;
  Tensor stale_;  // the samples whose shift was guessed wrong
  Tensor row_sum_;
};

}  // namespace tessera
