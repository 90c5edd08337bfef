// The file is a row of checksummed records, each an `Event` of TensorBoard's event.proto. The few fields that are
// needed are encoded here, since a run should not need the protocol buffer library.
#include <array>
#include <bit>
#include <chrono>

#include <tessera/core/error.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/report/events.h>

namespace tessera::report {
namespace {

// The numbers of the fields.
namespace event {
constexpr int wall_time = 1, step = 2, file_version = 3, summary = 5, session_log = 7;
}
namespace summary {
constexpr int value = 1, tag = 1, simple_value = 2, image = 4;
}
namespace image {
constexpr int height = 1, width = 2, colorspace = 3, encoded = 4;
}
namespace session_log {
constexpr int status = 1, status_start = 1;
}

std::string raw_bytes(auto number) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

// A field is its number and the kind of its encoding, and then the value.
std::string integer_field(int field, uint64_t value) { return varint(field << 3) + varint(value); }
std::string double_field(int field, double value) { return varint(field << 3 | 1) + raw_bytes(value); }
std::string float_field(int field, float value) { return varint(field << 3 | 5) + raw_bytes(value); }
std::string bytes_field(int field, const std::string& value) {
  return varint(field << 3 | 2) + varint(value.size()) + value;
}

/// CRC-32C, rotated and offset as the format wants it. zlib's CRC has another polynomial.
uint32_t masked_checksum(std::string_view bytes) {
  static constexpr auto table = [] {
    std::array<uint32_t, 256> remainders{};
    for (uint32_t byte = 0; byte < remainders.size(); ++byte) {
      uint32_t& remainder = remainders[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ ((remainder & 1) != 0 ? 0x82f63b78 : 0);
    }
    return remainders;
  }();
  uint32_t remainder = ~0U;
  for (const char byte : bytes) remainder = remainder >> 8 ^ table[(remainder ^ byte) & 0xff];
  return std::rotr(~remainder, 15) + 0xa282ead8;
}

std::string with_checksum(const std::string& bytes) { return bytes + raw_bytes(masked_checksum(bytes)); }

std::string tagged(const std::string& tag, const std::string& content) {
  return bytes_field(summary::value, bytes_field(summary::tag, tag) + content);
}

double unix_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// TensorBoard reads a folder's files in the order of their names, so the time in a new one is later than any there.
std::filesystem::path next_path(const std::filesystem::path& folder) {
  constexpr std::string_view prefix = "events.out.tfevents.";
  auto time = static_cast<int64_t>(unix_time());
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix)) {
      time = std::max<int64_t>(time, std::strtoll(name.substr(prefix.size(), 10).c_str(), nullptr, 10) + 1);
    }
  }
  return folder / text("{}{}.tessera", prefix, time);
}

}  // namespace

EventFile::EventFile(const std::filesystem::path& folder, int64_t first_step)
    : file_(next_path(folder), File::Mode::append) {
  write_event(0, bytes_field(event::file_version, "brain.Event:2"));
  write_event(first_step,
              bytes_field(event::session_log, integer_field(session_log::status, session_log::status_start)));
}

void EventFile::add(const MetricsRecord& record) const {
  const std::string prefix = record.split == Split::train ? "train/" : "eval/";
  std::string values;
  for (const auto& [name, value] : record.values) {
    values += tagged(prefix + name, float_field(summary::simple_value, static_cast<float>(value)));
  }
  write_event(record.step, bytes_field(event::summary, values));
}

void EventFile::add(const Picture& picture, int64_t step) const {
  const Image& pixels = picture.image;
  const std::string fields = integer_field(image::height, pixels.height) + integer_field(image::width, pixels.width) +
                             integer_field(image::colorspace, pixels.channels) +
                             bytes_field(image::encoded, encode_png(pixels));
  write_event(step,
              bytes_field(event::summary, tagged("pictures/" + picture.name, bytes_field(summary::image, fields))));
}

void EventFile::write_event(int64_t step, std::string_view content) const {
  const std::string event =
      double_field(event::wall_time, unix_time()) + integer_field(event::step, step) + std::string(content);
  file_.write(with_checksum(raw_bytes(uint64_t{event.size()})) + with_checksum(event));
}

}  // namespace tessera::report
