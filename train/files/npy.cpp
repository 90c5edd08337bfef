// The format: the magic, a version of two bytes, the header's length, the header, and the elements. The header is a
// Python literal, such as {'descr': '<f4', 'fortran_order': False, 'shape': (1000, 512), }.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include <tessera/core/float16.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/npy.h>
#include <tessera/train/files/refusals.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

constexpr uint64_t max_header_bytes = 1 << 16;
constexpr int64_t max_characters = 1 << 20;
constexpr size_t max_axes = 64;  // NumPy's own

/// Of a type that is spelled as a letter and a count: of characters for text, and else of bytes.
std::optional<NpyFile::Kind> kind_of(char letter, int64_t count) {
  const bool word = count == 2 || count == 4 || count == 8;
  if (letter == 'f' && word) return NpyFile::Kind::floating;
  if ((letter == 'i' || letter == 'u' || letter == 'b') && (word || count == 1)) return NpyFile::Kind::integer;
  if ((letter == 'U' || letter == 'S') && 0 < count && count <= max_characters) return NpyFile::Kind::text;
  return std::nullopt;
}

/// The header from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  require<InputError>(colon != std::string_view::npos, "its header has no '{}'", key);
  return trimmed(header.substr(colon + 1));
}

/// What lies between the first letter of `value` and the next `closing`.
std::string_view enclosed(std::string_view value, char closing) {
  const size_t end = value.find(closing, 1);
  require<InputError>(end != std::string_view::npos, "its header is damaged");
  return value.substr(1, end - 1);
}

Shape parse_shape(std::string_view value) {
  require<InputError>(value.starts_with('('), "its shape is not a tuple");
  Shape shape;
  for (std::string_view rest = trimmed(enclosed(value, ')')); !rest.empty();) {
    const size_t comma = std::min(rest.find(','), rest.size());
    std::string_view word = trimmed(rest.substr(0, comma));
    if (word.ends_with('L')) word.remove_suffix(1);  // as Python 2 wrote it
    shape.push_back(to_integer(word).value_or(-1));
    require<InputError>(shape.back() >= 0, "its shape has {}, which is no size", excerpt(word));
    require<InputError>(shape.size() <= max_axes, "it has more than {} axes", max_axes);
    rest = trimmed(rest.substr(std::min(comma + 1, rest.size())));
  }
  return shape;
}

}  // namespace

NpyFile::NpyFile(const std::filesystem::path& path, const config::Place& named_at)
    : path_(path), file_(path, named_at) {
  try {
    parse(file_.letters());
  } catch (const InputError& reason) {
    named_at.fail("cannot read '{}': {}", path, reason.what());
  }
}

void NpyFile::parse(std::string_view bytes) {
  require<InputError>(!bytes.starts_with("PK"),
                      "it is an archive, as numpy.savez and torch.save write. Use numpy.save.");
  require<InputError>(bytes.starts_with(npy_magic), "{}", other_form(bytes, "a .npy file"));
  require<InputError>(bytes.size() >= 12, "it is cut short");
  const int version = static_cast<uint8_t>(bytes[6]);
  require<InputError>(1 <= version && version <= 3, "it has version {} of the format, but 1 to 3 are known", version);
  const size_t header_start = version == 1 ? 10 : 12;
  const uint64_t length = unsigned_in(to_bytes(bytes.substr(8, header_start - 8)), std::endian::little);
  require<InputError>(length <= max_header_bytes, "its header is larger than the limit of {}",
                      format_bytes(max_header_bytes));
  require<InputError>(header_start + length <= bytes.size(), "it is cut short");

  const std::string_view header = bytes.substr(header_start, length);
  const std::string_view type = value_of(header, "descr");
  require<InputError>(type.starts_with('\'') || type.starts_with('"'), "it holds records, but a plain array is needed");
  set_type(enclosed(type, type.front()));
  column_major_ = value_of(header, "fortran_order").starts_with("True");
  shape_ = parse_shape(value_of(header, "shape"));

  data_ = file_.bytes().data() + header_start + length;
  const auto stored = static_cast<int64_t>(bytes.size() - header_start - length);
  size_ = std::ranges::count(shape_, 0) > 0 ? 0 : 1;
  for (const int64_t axis : shape_) size_ = size_ > 0 && axis > stored / size_ ? INT64_MAX : size_ * axis;
  require<InputError>(size_ <= stored / width_, "it is cut short: {} bytes are too few for {}", stored, summary());
  require<InputError>(size_ * width_ == stored, "it holds more than {}, as when several arrays are saved to one file",
                      summary());
}

void NpyFile::set_type(std::string_view type) {
  require<InputError>(!type.starts_with("|O"),
                      "it holds pickled Python objects. Save it with .astype(str) or .astype('float32').");
  const bool ordered = type.size() > 2 && std::string_view("<>|=").find(type[0]) != std::string_view::npos;
  const char letter = ordered ? type[1] : '?';
  const int64_t count = ordered ? to_integer(type.substr(2)).value_or(0) : 0;
  const std::optional<Kind> kind = kind_of(letter, count);
  require<InputError>(kind.has_value(), "its type {} is not one of real numbers, integers or text", excerpt(type));
  kind_ = *kind;
  type_ = type;
  width_ = letter == 'U' ? 4 * count : count;
}

std::string NpyFile::summary() const { return text("'{}' {}", type_, shape_); }

Bytes NpyFile::element(int64_t index) const {
  require(0 <= index && index < size_, "{}: there is no element {} of {}", path_, index, size_);
  if (!column_major_) return Bytes(data_ + index * width_, width_);
  int64_t place = 0;
  for (auto axis = shape_.rbegin(); axis != shape_.rend(); index /= *axis++) place = place * *axis + index % *axis;
  return Bytes(data_ + place * width_, width_);
}

double NpyFile::number(int64_t index) const {
  require<InputError>(kind_ != Kind::text, "{}: it holds text, but numbers are needed", path_);
  if (is_signed_integer()) return static_cast<double>(signed_in(element(index), byte_order()));
  const uint64_t bits = unsigned_in(element(index), byte_order());
  if (kind_ == Kind::integer) return static_cast<double>(bits);
  if (width_ == 2) return from_float16(static_cast<uint16_t>(bits));
  return width_ == 4 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

void NpyFile::read(int64_t first, std::span<float> values) const {
  if (type_ == "<f4" && !column_major_ && !values.empty() && first + std::ssize(values) <= size_) {
    std::memcpy(values.data(), element(first).data(), values.size_bytes());
    return;
  }
  for (float& value : values) value = static_cast<float>(number(first++));
}

std::string NpyFile::spelled(int64_t index) const {
  if (kind_ == Kind::floating) return text("{}", number(index));
  const Bytes stored = element(index);
  if (is_signed_integer()) return std::to_string(signed_in(stored, byte_order()));
  if (kind_ == Kind::integer) return std::to_string(unsigned_in(stored, byte_order()));
  Converted word{std::string(to_letters(stored)), true};
  if (type_[1] == 'U') word = to_utf8(word.utf8, byte_order() == std::endian::big ? "UTF-32BE" : "UTF-32LE");
  require<InputError>(word.complete, "{}: element {} is not valid text", path_, index);
  return word.utf8.substr(0, word.utf8.find('\0'));
}

}  // namespace tessera
