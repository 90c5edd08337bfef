#pragma once

#include <array>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include <tessera/train/data/loader.h>

namespace tessera {

/// The host side of a `Loader`: threads that read a rank's batches, in order, into a ring of pinned buffers.
///
/// Every batch is cut into as many pieces as there may be workers, and the pieces of all batches are numbered through.
/// A worker takes the next number, so all work on the batch that is needed first, and sleep when the ring is full. They
/// also sleep while a GPU decodes for them, so then more are started.
class Prefetcher {
 public:
  Prefetcher(DatasetPointer dataset, const LoaderOptions& options);

  int64_t steps_per_epoch() const { return steps_per_epoch_; }

  struct Filled {
    Batch buffers;  ///< Always of the full size.
    int64_t first;
    int64_t rows;
  };

  /// The buffers of any batch, as a model of their shapes and strides.
  const Batch& model() const { return ring_.front().buffers; }

  /// Waits for the oldest batch. If it has an error, drops it and throws that of its first bad sample.
  Filled front();
  /// Hands the oldest batch's buffers back to the workers.
  void pop();

 private:
  struct Slot {
    Batch buffers;
    std::vector<std::exception_ptr> errors;  ///< By piece.
    int64_t finished_pieces = 0;
  };

  /// A rank's places in an epoch's order, for one batch: `rows` in all, and consecutive within each part.
  struct Share {
    uint32_t epoch;
    int64_t first;
    int64_t rows;
  };

  /// Batches are counted from the first one that this object reads.
  Share share_of(int64_t batch) const;
  Slot& slot_of(int64_t batch) { return ring_[batch % ring_.size()]; }

  void start_workers(int64_t count);
  void work(const std::stop_token& stop);
  std::optional<int64_t> claim_piece(const std::stop_token& stop);
  void read_piece(int64_t batch, int64_t piece);

  DatasetPointer dataset_;
  LoaderOptions options_;
  int64_t steps_per_epoch_ = 0;
  int64_t pieces_ = 0;

  std::mutex mutex_;
  std::condition_variable_any has_room_;
  std::condition_variable has_batch_;
  std::array<Slot, 4> ring_;
  int64_t popped_batches_ = 0;
  int64_t claimed_pieces_ = 0;
  std::vector<std::jthread> workers_;  ///< Last, so that they stop before the rest is destroyed.
};

}  // namespace tessera
