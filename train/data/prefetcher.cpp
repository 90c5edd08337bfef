#include <algorithm>
#include <system_error>
#include <utility>

#include <tessera/core/kernel/geometry.h>
#include <tessera/core/threads.h>
#include <tessera/train/data/image/gpu/jpeg_engines.h>
#include <tessera/train/data/permutation.h>
#include <tessera/train/data/prefetcher.h>
#include <tessera/train/files/mappings.h>
#include <tessera/train/utilities/memory_advice.h>
#include <tessera/train/utilities/seed.h>

namespace tessera {
namespace {

using kernel::divide_up;

/// Beside a GPU, every core but the one that launches the steps. On the CPU the step itself needs most of them.
int64_t default_workers(Device device) {
  const int64_t cores = usable_cores();
  return std::clamp<int64_t>(device.is_cuda() ? cores - 1 : cores / 4, 1, 32);
}

void check(const Dataset& dataset, const LoaderOptions& options) {
  require(options.batch_size >= 1, "Loader: the batch size is {}, but must be at least 1", options.batch_size);
  require(0 <= options.rank && options.rank < options.ranks, "Loader: there is no rank {} of {}", options.rank,
          options.ranks);
  require(options.first_step >= 0 && options.workers >= 0,
          "Loader: the first step is {} and there are {} workers, but neither can be negative", options.first_step,
          options.workers);
  require(options.parts == 1 || (options.parts > 1 && options.training),
          "Loader: there are {} parts, but training needs at least 1, and evaluation just 1", options.parts);
  require<InputError>(dataset.size() > 0, "{} has no samples", dataset.source());
  if (!options.training) return;
  require<InputError>(dataset.size() >= options.batch_size,
                      "{} has {} samples, fewer than one batch of {}. Lower data.batch_size.", dataset.source(),
                      dataset.size(), options.batch_size);
  require<InputError>(options.batch_size % options.ranks == 0,
                      "data.batch_size is {}, which does not divide among {} ranks", options.batch_size, options.ranks);
  require<InputError>(options.batch_size / options.ranks % options.parts == 0,
                      "a rank's {} samples do not divide into {} parts", options.batch_size / options.ranks,
                      options.parts);
}

Batch pinned_batch(const SampleLayout& layout, int64_t rows, Device target) {
  Shape shape = layout.shape;
  shape.insert(shape.begin(), rows);
  return {empty_pinned(shape, layout.dtype, target).as_strided(shape, channels_last_strides(shape)),
          empty_pinned({rows}, DType::int64, target)};
}

}  // namespace

Prefetcher::Prefetcher(DatasetPointer dataset, const LoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
  check(*dataset_, options);
  const int64_t samples = dataset_->size();
  steps_per_epoch_ = options.training ? samples / options.batch_size : divide_up(samples, options.batch_size);
  const int64_t rows = divide_up(std::min(options.batch_size, samples), options.ranks);
  const int64_t workers = std::min(options.workers > 0 ? options.workers : default_workers(options.device), rows);
  const bool may_sleep = options.workers == 0 && options.training && options.device.is_cuda();
  pieces_ = may_sleep ? std::min(3 * workers, rows) : workers;
  for (Slot& slot : ring_) {
    slot.buffers = pinned_batch(dataset_->layout(), rows, options.device);
    slot.errors.resize(pieces_);
  }
  start_workers(workers);
}

void Prefetcher::start_workers(int64_t count) {
  for (auto worker = std::ssize(workers_); worker < count; ++worker) {
    try {
      workers_.emplace_back([this](const std::stop_token& stop) { work(stop); });
    } catch (const std::system_error& error) {
      fail("cannot start reading thread {} of {}: {}.{}", worker + 1, count, error.code().message(),
           worker > 0 ? " Lower data.workers." : "");
    }
  }
}

Prefetcher::Share Prefetcher::share_of(int64_t batch) const {
  const int64_t step = options_.first_step + batch;
  const int64_t start = step % steps_per_epoch_ * options_.batch_size;
  const int64_t count = std::min(options_.batch_size, dataset_->size() - start);
  const int64_t begin = count * options_.rank / options_.ranks;
  const int64_t end = count * (options_.rank + 1) / options_.ranks;
  // Every evaluation is the same pass, so that two of them differ only by the model.
  return {options_.training ? static_cast<uint32_t>(step / steps_per_epoch_) : 0, start + begin / options_.parts,
          end - begin};
}

void Prefetcher::read_piece(int64_t batch, int64_t piece) {
  const Share share = share_of(batch);
  const Permutation order(dataset_->size(), {options_.seed, purpose("shuffle"), share.epoch});
  const Batch& buffers = slot_of(batch).buffers;
  const int64_t sample_bytes = buffers.inputs.nbytes() / buffers.size();
  const int64_t rows_per_part = share.rows / options_.parts;
  for (int64_t row = share.rows * piece / pieces_; row < share.rows * (piece + 1) / pieces_; ++row) {
    const int64_t place =
        share.first + row / rows_per_part * (options_.batch_size / options_.parts) + row % rows_per_part;
    const int64_t index = options_.training ? order[place] : place;
    RandomStream random = seed_worker(options_.seed, index, share.epoch);
    const std::span input(static_cast<uint8_t*>(buffers.inputs.raw()) + row * sample_bytes, sample_bytes);
    buffers.labels.data<int64_t>()[row] = read_checked(*dataset_, index, random, input);
  }
}

std::optional<int64_t> Prefetcher::claim_piece(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_room_.wait(lock, stop, [&] { return claimed_pieces_ / pieces_ < popped_batches_ + std::ssize(ring_); });
  if (stop.stop_requested()) return std::nullopt;
  return claimed_pieces_++;
}

void Prefetcher::work(const std::stop_token& stop) {
  read_lost_bytes_as_zeros();
  const std::string_view advice =
      pieces_ > 1 ? "A sample cannot be prepared: lower data.workers or data.size. data.max_pixels refuses huge images."
                  : "A sample cannot be prepared: lower data.size. data.max_pixels refuses huge images.";
  while (const std::optional<int64_t> number = claim_piece(stop)) {
    const int64_t batch = *number / pieces_;
    const int64_t piece = *number % pieces_;
    std::exception_ptr error;
    try {
      with_memory_advice(advice, [&] { read_piece(batch, piece); });
    } catch (...) {
      error = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    Slot& slot = slot_of(batch);
    slot.errors[piece] = std::move(error);
    if (++slot.finished_pieces == pieces_) has_batch_.notify_one();
  }
}

Prefetcher::Filled Prefetcher::front() {
  Slot& slot = slot_of(popped_batches_);
  {
    std::unique_lock lock(mutex_);
    has_batch_.wait(lock, [&] { return slot.finished_pieces == pieces_; });
  }
  require_whole_mappings();
  const auto failed =
      std::ranges::find_if(slot.errors, [](const std::exception_ptr& error) { return error != nullptr; });
  const Share share = share_of(popped_batches_);
  if (failed == slot.errors.end()) return {slot.buffers, share.first, share.rows};
  const std::exception_ptr error = std::exchange(*failed, nullptr);
  pop();
  std::rethrow_exception(error);
}

void Prefetcher::pop() {
  {
    const std::scoped_lock lock(mutex_);
    slot_of(popped_batches_++).finished_pieces = 0;
  }
  has_room_.notify_all();
  if (jpeg_engines_are_in_use()) start_workers(pieces_);
}

}  // namespace tessera
