#pragma once

#include <tessera/ops/search/screen.h>

namespace tessera {

/// The best `k` of each row's scores, which arrive some columns at a time and are not kept. They are ordered as `topk`
/// orders them. Nothing is read on the host, so a graph can replay it.
class Shortlist {
 public:
  /// For `rows` rows of `total` scores each, at least `k`, of this type and device.
  Shortlist(int64_t rows, int64_t total, int64_t k, TensorOptions scores);

  /// Takes the next columns, [rows, any].
  void offer(const Tensor& scores);
  /// The same for the scores that `queries` [rows, D] give the next `candidates`. It holds about `workspace` bytes of
  /// them, or else one query's.
  void offer_products(const Tensor& queries, const Candidates& candidates, int64_t workspace);
  /// The same from their best k alone, by rising column, and the number of all.
  void offer_best(const TopK& best, int64_t width);

  /// Ends the work, once all were offered. The values are float32 or float64, and undefined for integer scores.
  TopK take() &&;

 private:
  void offer_rows(int64_t first_row, const Tensor& scores, const Tensor& columns = {}) const;
  template <class Key>
  auto lists_from(int64_t row) const;

  int64_t total_;
  int64_t k_;
  TensorOptions options_;
  int64_t offered_ = 0;
  Tensor positions_;
  Tensor keys_;
  Tensor counts_;
  Tensor floors_;
};

}  // namespace tessera
