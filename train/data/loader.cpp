// On a GPU the host runs one step ahead of the device. While step n computes, batch n + 1 crosses the bus on a stream
// of its own into a staging area; once step n ends, a copy within the device moves it to where the step reads it.
#include <utility>

#include <tessera/core/copy.h>
#include <tessera/core/graph.h>
#include <tessera/core/log.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/data/prefetcher.h>

namespace tessera {
namespace {

Batch empty_on(Device device, const Batch& model) {
  const auto like = [&](const Tensor& tensor) {
    return empty_strided(tensor.shape(), tensor.strides(), {tensor.dtype(), device});
  };
  return {like(model.inputs), like(model.labels)};
}

void copy_batch(const Batch& to, const Batch& from) {
  copy_async(to.inputs, from.inputs);
  copy_async(to.labels, from.labels);
}

Tensor first_rows(const Tensor& tensor, int64_t rows) {
  Shape shape = tensor.shape();
  shape.front() = rows;
  return tensor.as_strided(std::move(shape), tensor.strides());
}

}  // namespace

Loader::Loader(DatasetPointer dataset, const LoaderOptions& options)
    : prefetcher_(std::make_unique<Prefetcher>(std::move(dataset), options)),
      batch_(empty_on(options.device, prefetcher_->model())),
      upload_(options.device) {
  if (!options.device.is_cuda()) return;
  staged_ = empty_on(options.device, batch_);
  upload_.wait(current_stream(options.device).record());  // queued work may still use the memory that was just reused
}

Loader::~Loader() {
  try {
    delivered_.synchronize();  // an upload may still be reading the pinned buffers
  } catch (const Error& error) {
    log_message(LogLevel::warning, error.what());
  }
}

int64_t Loader::steps_per_epoch() const { return prefetcher_->steps_per_epoch(); }

/// Once the last batch is in place, its pinned buffers and the staging area are free.
void Loader::finish_delivery() {
  if (!std::exchange(delivering_, false)) return;
  delivered_.synchronize();
  seconds_waited_ += delivered_.seconds_since(asked_);
  prefetcher_->pop();
}

Batch Loader::next() {
  require_host_access("loading a batch");
  finish_delivery();
  const Stream stream = current_stream(upload_.device());
  asked_ = stream.record();
  const auto [buffers, first, rows] = prefetcher_->front();
  position_ = first;
  if (upload_.device().is_cuda()) {
    {
      const StreamGuard guard(upload_);
      copy_batch(staged_, buffers);
    }
    stream.wait(upload_.record());
    copy_batch(batch_, staged_);
  } else {
    copy_batch(batch_, buffers);
  }
  delivered_ = stream.record();
  delivering_ = true;
  return {first_rows(batch_.inputs, rows), first_rows(batch_.labels, rows)};
}

double Loader::seconds_waited() {
  finish_delivery();
  return seconds_waited_;
}

}  // namespace tessera
