// A record is the magic, a word with a 3-bit flag above a 29-bit length, and a payload padded to 4 bytes. A payload
// that holds the magic at a multiple of 4 is stored as the parts around it, flagged first, middle and last.
#include <algorithm>
#include <cstring>
#include <random>

#include <tessera/train/data/sets/recordio/records.h>
#include <tessera/train/files/file.h>
#include <tessera/train/files/piece_writer.h>
#include <tessera/train/files/text_file.h>

namespace tessera::recordio {
namespace {

constexpr uint32_t magic = 0xCED7230A;
constexpr int64_t max_record_bytes = 1 << 30;
enum Part : uint32_t { entire, first, middle, last };

struct Header {
  uint32_t labels;  ///< How many follow, in place of `label`.
  float label;
  uint64_t id;
  uint64_t second_id;
};

/// Moves `bytes` past their first `count`, and returns those.
Bytes take(Bytes& bytes, size_t count) {
  require<InputError>(count <= bytes.size(), "it is cut short");
  return std::exchange(bytes, bytes.subspan(count)).first(count);
}

template <class T>
T take(Bytes& bytes) {
  T value;
  std::memcpy(&value, take(bytes, sizeof value).data(), sizeof value);
  return value;
}

}  // namespace

Record::Record(const MappedFile& file, int64_t offset) {
  image_ = read_payload(file.bytes(), offset);
  const auto header = take<Header>(image_);
  Bytes labels = take(image_, header.labels * sizeof(float));
  id_ = header.id;
  label_ = labels.empty() ? header.label : take<float>(labels);
}

Bytes Record::read_payload(Bytes file, int64_t offset) {
  Bytes rest = file;
  take(rest, offset);
  for (bool begun = false;; begun = true) {
    const Bytes marker = rest;
    require<InputError>(take<uint32_t>(rest) == magic, "no record begins there");
    const auto word = take<uint32_t>(rest);
    const uint32_t part = word >> 29;
    require<InputError>(begun ? part == middle || part == last : part <= first, "its parts are out of order");
    const uint32_t length = word & 0x1FFFFFFF;
    require<InputError>(length <= rest.size(), "it is cut short: it is said to have {} bytes, but {} are left", length,
                        rest.size());
    const Bytes payload = take(rest, length);
    take(rest, std::min(-payload.size() % 4, rest.size()));
    end_ = rest.data() - file.data();
    if (part == entire) return payload;
    require<InputError>(end_ - offset <= max_record_bytes, "its parts are larger than 1 GiB");
    if (begun) joined_.insert(joined_.end(), marker.begin(), marker.begin() + sizeof magic);
    joined_.insert(joined_.end(), payload.begin(), payload.end());
    if (part == last) return joined_;
  }
}

bool starts_with_record(Bytes file) { return file.size() >= sizeof magic && take<uint32_t>(file) == magic; }

std::vector<Entry> read_index(const std::filesystem::path& path, int64_t file_bytes) {
  const TextFile file(path);
  std::vector<Entry> entries;
  entries.reserve(std::min<int64_t>(std::ranges::count(file.content(), '\n') + 1, file_bytes / sizeof(Header)));
  for (LineReader lines(file); lines.next_filled();) {
    const std::string_view line = trimmed(lines.line());
    const size_t gap = std::min(line.find_first_of("\t "), line.size());
    const std::optional<int64_t> key = to_integer(line.substr(0, gap));
    const int64_t offset = to_integer(trimmed(line.substr(gap))).value_or(-1);
    if (!key || offset < 0) lines.place().fail("expected a key and an offset, but found {}", excerpt(line));
    if (offset >= file_bytes) {
      lines.place().fail("the offset {} lies beyond the {} bytes of the .rec file, which is cut short or another one",
                         offset, file_bytes);
    }
    entries.push_back({*key, offset});
  }
  return entries;
}

std::vector<Entry> rebuild_index(const MappedFile& file, const std::string& source) {
  std::vector<Entry> entries;
  std::vector<bool> has_image;
  for (int64_t offset = 0; offset < std::ssize(file.bytes());) {
    try {
      const Record record(file, offset);
      entries.push_back({static_cast<int64_t>(record.id()), std::exchange(offset, record.end())});
      has_image.push_back(!record.image().empty());
    } catch (const InputError& reason) {
      fail<InputError>("{}: cannot read the record at byte {}: {}", source, offset, reason.what());
    }
  }
  std::vector<int64_t> keys(entries.size());
  std::ranges::transform(entries, keys.begin(), &Entry::key);
  std::ranges::sort(keys);
  if (std::ranges::adjacent_find(keys) == keys.end()) return entries;
  int64_t images = 0;
  for (size_t record = 0; record < entries.size(); ++record) {
    if (!has_image[record]) continue;
    entries[images] = {images, entries[record].offset};
    ++images;
  }
  entries.resize(images);
  return entries;
}

void write_index(const std::vector<Entry>& entries, const std::filesystem::path& path) {
  std::filesystem::create_directories(path.parent_path());
  const std::filesystem::path partial = text("{}.{:08x}.partial", path, std::random_device()());
  const File file(partial, File::Mode::replace);
  PieceWriter pieces([&](std::string_view bytes) { file.write(bytes); });
  for (const Entry& entry : entries) pieces.add(text("{}\t{}", entry.key, entry.offset), '\n');
  pieces.flush();
  file.sync();
  std::filesystem::rename(partial, path);
}

}  // namespace tessera::recordio
