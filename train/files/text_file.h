// Text files as people and programs save them on any system.
//
//   const TextFile file(path);
//   for (LineReader lines(file); lines.next();) {
//     if (lines.line() != "fine") lines.place().fail("expected 'fine', but found {}", excerpt(lines.line()));
//   }
#pragma once

#include <string>
#include <string_view>

#include <tessera/train/files/mapped_file.h>
#include <tessera/train/files/strings.h>

namespace tessera {

/// The most bytes in a line, or in a row whose quoted fields span lines.
inline constexpr size_t max_line_bytes = 1 << 20;

struct TextOptions {
  config::Place named_at;  ///< Begins the message if the file cannot be opened.
  /// A name that iconv knows, for a file without a byte-order mark. If empty, UTF-16 is told by its zero bytes, and
  /// what is not UTF-8 is taken for Windows-1252, with a warning.
  std::string encoding;
  std::string encoding_key;  ///< The config key that sets `encoding`, if there is one, for messages to suggest.
};

/// A text as UTF-8, without a byte-order mark. A file that is so already is mapped and not copied. Any fault is an
/// `InputError` that names the file.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path, const TextOptions& options = {});
  /// From bytes in memory. Messages call them `source`.
  static TextFile from_bytes(std::string source, std::string bytes, const TextOptions& options = {});

  const std::string& source() const { return source_; }
  std::string_view content() const { return stored().substr(mark_bytes_); }
  /// Whether the encoding is no more than a guess.
  bool guessed() const { return guessed_; }

 private:
  TextFile() = default;

  std::string_view stored() const { return mapped_.bytes().empty() ? owned_ : mapped_.letters(); }
  void decode(const TextOptions& options);
  void convert_from(const std::string& encoding, const std::string& remedy);
  config::Place place_of(size_t offset) const;

  std::string source_;
  MappedFile mapped_;
  std::string owned_;
  size_t mark_bytes_ = 0;
  bool guessed_ = false;
};

/// The lines of a text that outlives this. They end in LF, CRLF or CR, in any mix. A copy reads on by itself.
class LineReader {
 public:
  explicit LineReader(const TextFile& file) : file_(&file), rest_(file.content()) {}

  /// Moves to the next line, and returns whether there is one. Throws if it is longer than `max_line_bytes`.
  bool next();
  /// The same, but passes over lines of nothing but blanks.
  bool next_filled();

  /// Without its end, or a byte-order mark that joining files has left.
  std::string_view line() const { return line_; }
  /// From 1.
  int number() const { return number_; }
  /// Its `fail` throws messages such as "products.csv:8812: ...". It copies a name, so make it only to fail.
  config::Place place() const { return {file_->source(), number_}; }

 private:
  const TextFile* file_;
  std::string_view rest_;
  std::string_view line_;
  int number_ = 0;
};

}  // namespace tessera
