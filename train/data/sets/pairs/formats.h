// The files that say which images to compare.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <tessera/train/files/text_file.h>
#include <tessera/train/metrics/verification.h>

namespace tessera {

/// Bytes where they lie in a pickle.
struct PickledBytes {
  std::string_view stored;
  bool as_text = false;  ///< Protocol 2 of Python 3 stores each byte as that character of UTF-8.

  /// Throws `InputError` for a character that is no byte.
  std::vector<uint8_t> read() const;

  friend auto operator<=>(const PickledBytes&, const PickledBytes&) = default;
};

struct PairArchive {
  std::vector<PickledBytes> images;  ///< Still encoded, and each once, however many pairs it is in.
  std::vector<ImagePair> pairs;
};

/// From an InsightFace `.bin`: a pickle of `(images, is_same)`, with two images for each pair. The result points into
/// `bytes`. Throws `InputError` with the reason, to which the caller adds the place.
PairArchive parse_pair_archive(std::string_view bytes);

struct PairList {
  struct Entry {
    std::string path;
    int line;  ///< The first that names it.
  };

  std::vector<Entry> images;  ///< Each once.
  std::vector<ImagePair> pairs;
  bool lfw = false;  ///< The paths were made from names and numbers, and their ".jpg" is a guess.
};

/// Whether all pairs of one kind come before those of the other.
bool is_sorted_by_kind(std::span<const ImagePair> pairs);

/// Whether a path, as a list has it, names an image.
using ImageExists = std::function<bool(const std::string&)>;

/// From LFW's `pairs.txt`, lines of `path path 0|1`, or two lines of `path 0|1` to a pair, as CALFW and CPLFW have.
/// If the last has all pairs of one kind first, they are dealt evenly. Throws `InputError`, which names the line.
/// `exists` decides where a row can be read in two ways. Without it, every path is believed.
PairList parse_pair_list(const TextFile& file, const ImageExists& exists = {});

}  // namespace tessera
