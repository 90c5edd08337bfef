#include <algorithm>
#include <map>
#include <mutex>

#include <tessera/core/allocator.h>
#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/train/data/sets/stored.h>

namespace tessera {
namespace {

class Skipping final : public DatasetView {
 public:
  Skipping(DatasetPointer dataset, int64_t limit) : DatasetView(std::move(dataset)), limit_(limit) {}

  std::vector<LabelRange> empty_classes() const override { return inner().empty_classes(); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    try {
      return inner().read(index, random, input);
    } catch (const InputError& fault) {
      note(index, fault.what());
    }
    make_blank(layout(), input);
    return no_label;
  }

  std::vector<std::string> skipped() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<std::string> faults;
    faults.reserve(faults_.size());
    for (const auto& [index, fault] : faults_) faults.push_back(fault);
    return faults;
  }

 private:
  void note(int64_t index, const std::string& fault) const {
    constexpr int64_t shown = 10;
    const std::scoped_lock lock(mutex_);
    if (faults_.contains(index)) return;
    require<InputError>(std::ssize(faults_) < limit_,
                        "more than {} samples cannot be read, which is data.max_skipped. `tessera check` lists them. "
                        "The last: {}",
                        limit_, fault);
    faults_.emplace(index, fault);
    if (std::ssize(faults_) <= shown) log_warning("Skipping {}", fault);
    if (std::ssize(faults_) == shown) log_warning("Further samples that cannot be read are only counted");
  }

  int64_t limit_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, std::string> faults_;  ///< By sample.
};

/// The bytes that the sample takes in memory. One that cannot be read is left for its batch to report.
int64_t try_to_keep(const ImageDataset& images, int64_t index) {
  try {
    return std::ssize(images.kept(index).pixels);
  } catch (const InputError&) {
    return 0;
  }
}

void preload(ImageDataset& images, const DatasetContext& context) {
  images.keep_in_memory();
  // Of a set that is opened again for its held-out part, only that part is ever read.
  if (!context.data.augmented) return;
  constexpr int64_t overhead = 112;  // of a sample, beside its pixels: its slot, and the heap's header
  const int64_t probes = std::min<int64_t>(images.size(), 16);
  int64_t bytes = 0;
  for (int64_t probe = 0; probe < probes; ++probe) {
    bytes += overhead + try_to_keep(images, probe * images.size() / probes);
  }
  bytes = bytes / probes * images.size();
  require_room_to_preload(context.key, bytes);
  log_info("Loading {} into about {} of memory", images.source(), format_bytes(bytes));
  parallel_for(images.size(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) try_to_keep(images, index);
  });
}

}  // namespace

DatasetPointer with_error_policy(DatasetPointer dataset, const DataOptions& data) {
  if (data.on_error == OnError::stop) return dataset;
  return std::make_shared<Skipping>(std::move(dataset), data.max_skipped);
}

void make_blank(const SampleLayout& layout, std::span<uint8_t> input) {
  std::ranges::fill(input, layout.dtype == DType::uint8 ? 128 : 0);  // mid-grey disturbs batch norm least
}

DatasetPointer as_configured(const std::shared_ptr<ImageDataset>& images, const DatasetContext& context) {
  if (context.data.preload) preload(*images, context);
  return with_error_policy(images, context.data);
}

void require_room_to_preload(const std::string& key, int64_t bytes) {
  const int64_t available = available_memory(Device::cpu());
  require<InputError>(bytes <= available / 10 * 9,
                      "{} needs about {} of memory, but {} is free for this process. Set data.preload=false.", key,
                      format_bytes(bytes), format_bytes(available));
}

}  // namespace tessera
