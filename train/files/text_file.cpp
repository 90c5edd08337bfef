#include <algorithm>
#include <climits>
#include <utility>

#include <tessera/core/log.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/refusals.h>
#include <tessera/train/files/text_file.h>

namespace tessera {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view utf8_mark = "\uFEFF";

struct Signature {
  std::string_view start;
  const char* name;
};

constexpr Signature wide_marks[] = {
    {"\xFF\xFE\0\0"sv, "UTF-32LE"}, {"\0\0\xFE\xFF"sv, "UTF-32BE"}, {"\xFF\xFE", "UTF-16LE"}, {"\xFE\xFF", "UTF-16BE"}};

constexpr Signature containers[] = {
    {"PK\3\4", "a spreadsheet or a zip archive. Save it as CSV, or unpack it."},
    {"\xD0\xCF\x11\xE0", "an Excel workbook. Save it as CSV."},
    {"\x1F\x8B", "compressed by gzip. Unpack it."},
    {"{\\rtf", "rich text. Save it as plain text."},
    {"version https://git-lfs", "a Git LFS pointer. Fetch the file with `git lfs pull`."}};

/// UTF-16 or UTF-32 by name, or null. In unmarked UTF-16, most bytes on one side of each pair are zero.
const char* wide_encoding(std::string_view bytes) {
  for (const Signature& mark : wide_marks) {
    if (bytes.starts_with(mark.start)) return mark.name;
  }
  const size_t pairs = std::min<size_t>(bytes.size() / 2, 256);
  size_t zeros[2] = {};
  for (size_t at = 0; at < 2 * pairs; ++at) zeros[at % 2] += bytes[at] == '\0' ? 1 : 0;
  if (pairs < 4 || (2 * zeros[0] > pairs) == (2 * zeros[1] > pairs)) return nullptr;
  return zeros[1] > zeros[0] ? "UTF-16LE" : "UTF-16BE";
}

bool ends_line(char letter) { return letter == '\n' || letter == '\r'; }

/// Two programs that each add a CR leave CR CR LF.
size_t line_end_length(std::string_view rest) {
  return rest.starts_with("\r\r\n") ? 3 : rest.starts_with("\r\n") ? 2 : std::min<size_t>(rest.size(), 1);
}

}  // namespace

TextFile::TextFile(const std::filesystem::path& path, const TextOptions& options)
    : source_(path.string()), mapped_(path, options.named_at) {
  decode(options);
}

TextFile TextFile::from_bytes(std::string source, std::string bytes, const TextOptions& options) {
  TextFile file;
  file.source_ = std::move(source);
  file.owned_ = std::move(bytes);
  file.decode(options);
  return file;
}

void TextFile::decode(const TextOptions& options) {
  for (const Signature& kind : containers) {
    require<InputError>(!stored().starts_with(kind.start), "{}: not a text file: it is {}", source_, kind.name);
  }
  if (const std::string_view form = known_form(stored()); !form.empty()) {
    require<InputError>(stored().find('\0') == std::string_view::npos,
                        "{}: not a text file: it is {}, which is not supported here", source_, form);
  }
  const bool marked = stored().starts_with(utf8_mark);
  const std::string remedy =
      options.encoding_key.empty() || marked
          ? "Save it as UTF-8."
          : text("Save it as UTF-8, or {} {}.", options.encoding.empty() ? "set" : "correct", options.encoding_key);
  if (const char* wide = wide_encoding(stored())) {
    convert_from(wide, "Save it as UTF-8.");
  } else if (!marked && !options.encoding.empty()) {
    convert_from(options.encoding, remedy);
  }
  if (const size_t zero = stored().find('\0'); zero != std::string_view::npos) {
    place_of(zero).fail("not a text file: it has a zero byte");
  }
  if (const size_t valid = valid_utf8_prefix(stored()); valid < stored().size()) {
    const config::Place place = place_of(valid);
    // Bytes of another encoding may pass for UTF-8 by chance, but hardly for a whole line.
    const std::string_view earlier_lines = stored().substr(0, stored().find_last_of("\r\n", valid) + 1);
    place.require(!marked && is_ascii(earlier_lines), "this line is not UTF-8, but the file begins so. {}", remedy);
    convert_from("Windows-1252", remedy);
    guessed_ = true;
    log_warning("{}the text is not UTF-8, and is read as Windows-1252. Is that wrong? {}", place.origin(), remedy);
  }
  mark_bytes_ = stored().starts_with(utf8_mark) ? utf8_mark.size() : 0;
}

void TextFile::convert_from(const std::string& encoding, const std::string& remedy) {
  Converted converted = to_utf8(stored(), encoding);
  owned_ = std::move(converted.utf8);
  mapped_ = {};
  if (!converted.complete) place_of(owned_.size()).fail("not valid {}. {}", encoding, remedy);
}

config::Place TextFile::place_of(size_t offset) const {
  config::Place place{source_, 1};
  for (std::string_view rest = stored().substr(0, offset); !rest.empty() && place.line < INT_MAX;) {
    place.line += ends_line(rest.front()) ? 1 : 0;
    rest.remove_prefix(line_end_length(rest));
  }
  return place;
}

bool LineReader::next() {
  if (rest_.empty()) return false;
  if (number_ == INT_MAX) place().fail("the file has too many lines");
  ++number_;
  const std::string_view window = rest_.substr(0, max_line_bytes + 1);
  line_ = {window.begin(), std::ranges::find_if(window, ends_line)};
  if (line_.size() > max_line_bytes) {
    place().fail("the line is longer than the limit of {}", format_bytes(max_line_bytes));
  }
  rest_.remove_prefix(line_.size());
  rest_.remove_prefix(line_end_length(rest_));
  if (line_.starts_with(utf8_mark)) line_.remove_prefix(utf8_mark.size());
  if (line_ == "\x1A") line_ = {};  // ends a file that Windows's `copy` has joined
  return true;
}

bool LineReader::next_filled() {
  while (next()) {
    if (!trimmed(line_).empty()) return true;
  }
  return false;
}

}  // namespace tessera
