#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace tessera {

/// Joins millions of short texts into writes of about a megabyte.
class PieceWriter {
 public:
  explicit PieceWriter(std::function<void(std::string_view)> write) : write_(std::move(write)) {}

  void add(std::string_view text, char end) {
    piece_.append(text).push_back(end);
    if (piece_.size() >= 1 << 20) flush();
  }

  /// Comes last.
  void flush() {
    write_(piece_);
    piece_.clear();
  }

 private:
  std::function<void(std::string_view)> write_;
  std::string piece_;
};

}  // namespace tessera
