// A member is a header of 512 bytes, and its data padded to a multiple of that. What does not fit the header comes
// before it, as the data of a member of type 'L' (GNU) or 'x' (pax). Blocks of zeros mark the end.
#include <algorithm>
#include <charconv>
#include <numeric>

#include <tessera/core/error.h>
#include <tessera/train/data/sets/tar/members.h>
#include <tessera/train/files/strings.h>

namespace tessera::tar {
namespace {

constexpr size_t block_bytes = 512;
constexpr size_t max_extension_bytes = 1 << 20;
constexpr size_t max_end_mark_bytes = 16 << 20;  // writers pad to 10 KiB, unless they are told otherwise

constexpr std::pair<std::string_view, std::string_view> compressors[] = {{"\x1F\x8B", "gzip"},
                                                                         {"BZh", "bzip2"},
                                                                         {"\xFD\x37zXZ", "xz"},
                                                                         {"\x28\xB5\x2F\xFD", "zstd"},
                                                                         {"\x04\x22\x4D\x18", "lz4"}};
constexpr std::pair<std::string_view, std::string_view> other_files[] = {
    {"PK\x03\x04", "a ZIP archive"},
    {"PAR1", "a Parquet file"},
    {"\x0A\x23\xD7\xCE", "a RecordIO file"},
    {"<!", "a web page"},
    {"<html", "a web page"},
    {"version https://git-lfs", "a Git LFS pointer"}};

[[noreturn]] void refuse_as_other(std::string_view file) {
  for (const auto& [magic, tool] : compressors) {
    require<InputError>(!file.starts_with(magic),
                        "it is compressed by {0}, but shards are read at random, and must be plain tar files. "
                        "Decompress it with `{0} -d`.",
                        tool);
  }
  for (const auto& [magic, kind] : other_files) {
    require<InputError>(!file.starts_with(magic), "it is {}, not a tar archive", kind);
  }
  fail<InputError>("it is {}", file.empty() ? "empty" : "not a tar archive");
}

std::string_view up_to_zero(std::string_view field) { return field.substr(0, field.find('\0')); }

/// In octal, or after a first byte of 128 in binary.
std::optional<uint64_t> number_in(std::string_view field) {
  if (field.size() == 12 && field.starts_with(std::string_view("\x80\0\0\0", 4))) {
    return unsigned_in(to_bytes(field.substr(4)), std::endian::big);
  }
  const std::string_view digits = trimmed(up_to_zero(field));
  uint64_t value = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), value, 8).ptr;
  return end == digits.data() + digits.size() ? std::optional(value) : std::nullopt;
}

/// The checksum counts its own field as spaces.
bool is_header(std::string_view block) {
  if (block.size() < block_bytes) return false;
  const auto sum = [](std::string_view part) {
    const Bytes bytes = to_bytes(part);
    return std::accumulate(bytes.begin(), bytes.end(), 0U);
  };
  const std::string_view checksum = block.substr(148, 8);
  return number_in(checksum) == sum(block) - sum(checksum) + 8 * ' ' && number_in(block.substr(124, 12));
}

std::string name_in(std::string_view header) {
  const std::string_view name = up_to_zero(header.substr(0, 100));
  const std::string_view folder =
      up_to_zero(header.substr(257, 6)) == "ustar" ? up_to_zero(header.substr(345, 155)) : "";
  return folder.empty() ? std::string(name) : text("{}/{}", folder, name);
}

/// What the members before a header say in its place.
struct Extension {
  std::string_view name;  ///< Empty if the header has it.
  int64_t size = -1;      ///< Negative likewise.
  bool sparse = false;

  /// Each record is "LENGTH KEY=VALUE\n". Returns whether all are.
  bool read_pax(std::string_view records) {
    while (!records.empty()) {
      const size_t space = records.find(' ');
      const size_t equals = records.find('=', space);
      const auto length = static_cast<size_t>(to_integer(records.substr(0, space)).value_or(0));
      if (length > records.size() || equals >= length || records[length - 1] != '\n') return false;
      const std::string_view key = records.substr(space + 1, equals - space - 1);
      const std::string_view value = records.substr(equals + 1, length - equals - 2);
      if (key == "path") name = up_to_zero(value);
      if (key == "size") size = to_integer(value).value_or(-1);
      if (key == "size" && size < 0) return false;
      sparse = sparse || key.starts_with("GNU.sparse.");
      records.remove_prefix(length);
    }
    return true;
  }
};

}  // namespace

std::optional<Member> MemberReader::next() {
  if (skip_end_mark()) return std::nullopt;
  size_t begin = offset_;
  for (Extension extension;;) {
    const std::string_view header = take_header();
    const char type = header[156];
    const uint64_t size = *number_in(header.substr(124, 12));
    if (type == 'L' || type == 'K' || type == 'x' || type == 'g') {
      require<InputError>(size <= max_extension_bytes && offset_ - begin <= max_extension_bytes,
                          "the extended header at byte {} is longer than {}", begin, format_bytes(max_extension_bytes));
      const std::string_view data = to_letters(take_data(size, name_in(header)));
      if (type == 'L') extension.name = up_to_zero(data);
      require<InputError>(type != 'x' || extension.read_pax(data), "the pax header at byte {} is damaged", begin);
      if (type != 'g') continue;
    } else {
      std::string name = extension.name.empty() ? name_in(header) : std::string(extension.name);
      if (type == 'S' || extension.sparse)
        fail<InputError>("{} is a sparse file. Pack it without --sparse.", excerpt(name));
      const size_t start = offset_;
      const bool has_data = type < '1' || type > '6';  // links, devices, folders and pipes have none
      const Bytes data = has_data ? take_data(extension.size < 0 ? size : extension.size, name) : Bytes();
      const bool is_link = type == '1' || type == '2';
      if (is_link || type == '0' || type == '\0' || type == '7') {
        return Member{std::move(name), static_cast<int64_t>(begin), static_cast<int64_t>(start + data.size()), data,
                      is_link};
      }
    }
    if (skip_end_mark()) return std::nullopt;
    begin = offset_;
    extension = {};
  }
}

/// Returns whether nothing follows it.
bool MemberReader::skip_end_mark() {
  const std::string_view rest = to_letters(archive_.subspan(offset_)).substr(0, max_end_mark_bytes);
  const size_t zeros = std::min(rest.find_first_not_of('\0'), rest.size());
  require<InputError>(zeros < max_end_mark_bytes,
                      "it has {} or more of zeros from byte {} on, as an unfinished download does",
                      format_bytes(max_end_mark_bytes), offset_);
  offset_ += zeros - zeros % block_bytes;
  return zeros >= block_bytes && zeros == rest.size();
}

std::string_view MemberReader::take_header() {
  const std::string_view header = to_letters(archive_.subspan(offset_)).substr(0, block_bytes);
  if (!is_header(header)) {
    if (offset_ == 0) refuse_as_other(header);
    require<InputError>(header.size() == block_bytes, "it is cut short: its {} bytes end without an end mark",
                        archive_.size());
    fail<InputError>("the header at byte {} is damaged", offset_);
  }
  offset_ += block_bytes;
  return header;
}

Bytes MemberReader::take_data(uint64_t size, std::string_view name) {
  const Bytes rest = archive_.subspan(offset_);
  if (size > rest.size()) {
    fail<InputError>("it is cut short: {} is said to have {} bytes, but {} are left", excerpt(name), size, rest.size());
  }
  offset_ += std::min(size + -size % block_bytes, rest.size());
  return rest.first(size);
}

}  // namespace tessera::tar
