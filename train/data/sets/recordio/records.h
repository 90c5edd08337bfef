// MXNet's RecordIO: a file of records, and a text that gives each record's key and offset.
#pragma once

#include <string>
#include <vector>

#include <tessera/train/files/mapped_file.h>

namespace tessera::recordio {

/// One record. It points into the file, or into itself, and so stays where it is made.
class Record {
 public:
  /// Throws `InputError` with the reason, to which the caller adds the place.
  Record(const MappedFile& file, int64_t offset);
  Record(const Record&) = delete;
  Record& operator=(const Record&) = delete;

  uint64_t id() const { return id_; }
  /// The first, if it has several.
  float label() const { return label_; }
  /// What follows the labels. InsightFace's header and ranges have nothing there.
  Bytes image() const { return image_; }
  /// The offset of the next record.
  int64_t end() const { return end_; }

 private:
  Bytes read_payload(Bytes file, int64_t offset);

  std::vector<uint8_t> joined_;
  uint64_t id_ = 0;
  float label_ = 0;
  Bytes image_;
  int64_t end_ = 0;
};

bool starts_with_record(Bytes file);

struct Entry {
  int64_t key;
  int64_t offset;
};

/// Reads the `.idx` of a file of `file_bytes`, in its order.
std::vector<Entry> read_index(const std::filesystem::path& path, int64_t file_bytes);

/// Makes it anew by walking through `file`, which messages call `source`. The keys are the records' own numbers. If
/// those repeat, the images are counted instead.
std::vector<Entry> rebuild_index(const MappedFile& file, const std::string& source);

/// Several processes may do so at once.
void write_index(const std::vector<Entry>& entries, const std::filesystem::path& path);

}  // namespace tessera::recordio
