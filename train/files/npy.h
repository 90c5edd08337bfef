#pragma once

#include <span>
#include <string>

#include <tessera/core/shape.h>
#include <tessera/train/files/mapped_file.h>

namespace tessera {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// An array that NumPy saved, mapped into memory. Any fault in the file is an `InputError` that names it.
///
/// Elements are numbered in row-major order, whatever the order of axes and bytes in the file.
class NpyFile {
 public:
  enum class Kind { floating, integer, text };  ///< Booleans count as integers.

  explicit NpyFile(const std::filesystem::path& path, const config::Place& named_at = {});

  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  Kind kind() const { return kind_; }
  /// The type and the shape for a message, as "'<f4' [1000, 512]".
  std::string summary() const;

  /// Fills `values` with the numbers from `first` on. The kind must not be text.
  void read(int64_t first, std::span<float> values) const;
  /// A text as UTF-8, or a number in decimal.
  std::string spelled(int64_t index) const;

 private:
  void parse(std::string_view bytes);
  void set_type(std::string_view type);
  std::endian byte_order() const { return type_[0] == '>' ? std::endian::big : std::endian::little; }
  bool is_signed_integer() const { return type_[1] == 'i'; }
  Bytes element(int64_t index) const;
  double number(int64_t index) const;

  std::filesystem::path path_;
  MappedFile file_;
  const uint8_t* data_ = nullptr;
  Shape shape_;
  int64_t size_ = 0;
  bool column_major_ = false;
  std::string type_;  ///< The byte order, a letter, and a width.
  Kind kind_ = Kind::floating;
  int64_t width_ = 0;  ///< Of an element, in bytes.
};

}  // namespace tessera
