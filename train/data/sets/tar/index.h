#pragma once

#include <tessera/train/data/sets/tar/samples.h>

namespace tessera::tar {

/// Where each sample of some shards lies, and its class. It is one block of bytes, the same in memory as on disk, so
/// that opening a kept one does no work for each sample.
class Index {
 public:
  /// Changes whenever the same shards would give other bytes.
  static constexpr int format = 2;

  struct Entry {
    int64_t offset;  ///< In its shard, of the image's member.
    uint32_t bytes;
    int32_t label;
  };

  /// Reads through `shards`, and throws as soon as their faults are too many to skip.
  static std::string build(const std::vector<std::filesystem::path>& shards, const TarOptions& options,
                           const DatasetContext& context);

  /// From what `build` has made of so many shards.
  Index(std::string bytes, int64_t shards);
  Index(const Index&) = delete;
  Index& operator=(const Index&) = delete;

  int64_t size() const { return std::ssize(entries_) / static_cast<int64_t>(sizeof(Entry)); }
  Entry operator[](int64_t sample) const;
  int64_t shard_of(int64_t sample) const;

  int64_t classes() const { return std::ssize(names_); }
  std::string_view class_name(int64_t label) const { return names_[label]; }
  bool has_numbered_classes() const { return numbered_; }
  /// Of the images' names and the labels, in order. How they are dealt to shards does not count.
  uint64_t fingerprint() const { return fingerprint_; }

  /// The samples that were left out, and the shard of the first.
  const Faults& faults() const { return faults_; }
  int64_t faulty_shard() const { return faulty_shard_; }

 private:
  std::string bytes_;
  std::string_view entries_;
  std::vector<int64_t> shard_ends_;
  std::vector<std::string_view> names_;
  bool numbered_ = false;
  uint64_t fingerprint_ = 0;
  Faults faults_;
  int64_t faulty_shard_ = 0;
};

/// Throws `InputError` unless `data.on_error` allows so many samples to be left out. The first is in `shard`.
void require_skippable(const Faults& faults, const std::filesystem::path& shard, const DataOptions& data);

}  // namespace tessera::tar
