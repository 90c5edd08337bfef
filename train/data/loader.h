#pragma once

#include <memory>

#include <tessera/core/stream.h>
#include <tessera/train/data/batch.h>
#include <tessera/train/data/dataset.h>

namespace tessera {

struct LoaderOptions {
  int64_t batch_size = 1;  ///< Over all ranks.
  Device device = Device::cpu();
  /// Training shuffles each epoch and drops its last partial batch. Evaluation keeps the order and every sample.
  bool training = true;
  uint64_t seed = 0;
  int64_t first_step = 0;  ///< How many batches to skip, which costs nothing.
  int64_t rank = 0;
  int64_t ranks = 1;
  /// In training, a batch is this many consecutive parts, and a rank gets its share of each in turn. A part thus has
  /// the same samples at any rank count.
  int64_t parts = 1;
  int64_t workers = 0;  ///< 0 chooses from the cores that this process may use.
};

class Prefetcher;

/// Batches of a data set, epoch after epoch without end, read by worker threads ahead of their use. A batch depends on
/// the seed and its step alone, and the ranks' shares of a part, joined in order, are that of a single rank.
class Loader {
 public:
  /// Throws `InputError` if a set for training is smaller than one batch, or the batch does not divide by the ranks.
  Loader(DatasetPointer dataset, const LoaderOptions& options);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  int64_t steps_per_epoch() const;

  /// The tensors that `next` overwrites. They never move, so a graph can be captured on them.
  const Batch& batch() const { return batch_; }

  /// Puts this rank's share of the next batch into `batch()`, in the order of the current stream, and returns the rows
  /// that it filled: all of them, except in evaluation, where a share may be short or even empty. If a sample could not
  /// be read, throws its error instead.
  Batch next();

  /// Where in its epoch's order the share that `next` last gave begins. In evaluation, that is a sample's number.
  int64_t position() const { return position_; }

  /// How long the device has stood idle for want of a batch, in all. Waits for the last one to arrive.
  double seconds_waited();

 private:
  void finish_delivery();

  std::unique_ptr<Prefetcher> prefetcher_;
  Batch batch_;
  Batch staged_;  ///< On a GPU, where an upload lands while the step before it still reads `batch_`.
  Stream upload_;
  int64_t position_ = 0;
  bool delivering_ = false;
  Event asked_;
  Event delivered_;
  double seconds_waited_ = 0;
};

}  // namespace tessera
