#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include <tessera/train/files/bytes.h>
#include <tessera/train/files/place.h>

namespace tessera {

/// A whole file as read-only memory, which the system pages in and out as it is used. Copies share the mapping.
/// The file must not be cut shorter meanwhile.
class MappedFile {
 public:
  MappedFile() = default;
  /// Throws `InputError`, which begins with `named_at`.
  explicit MappedFile(const std::filesystem::path& path, const config::Place& named_at = {});

  Bytes bytes() const { return {start_.get(), size_}; }
  std::string_view letters() const { return to_letters(bytes()); }

  /// Says that reads will jump about, so that the system fetches no pages ahead of them.
  void expect_random_access() const;
  /// Starts to fetch the bytes from `begin` to `end` in one request to the disk, and does not wait.
  void prefetch(int64_t begin, int64_t end) const;

 private:
  std::shared_ptr<const uint8_t> start_;
  size_t size_ = 0;
};

}  // namespace tessera
