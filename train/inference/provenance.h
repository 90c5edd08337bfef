// Embeddings compare only with those of the same weights and preprocessing. Others of the same width give cosines that
// look as confident, and mean nothing.
#pragma once

#include <filesystem>
#include <optional>

#include <tessera/train/config/recipe.h>

namespace tessera {

class SavedRun;

/// What made some embeddings.
struct Provenance {
  std::string run;  ///< With `step`, only for messages.
  int64_t step = 0;
  std::string weights;      ///< A hash of the network's tensors, which no device or precision changes.
  config::Recipe settings;  ///< The keys of `data` and `model` that shape an embedding.
  bool flip = false;
};

Provenance provenance_of(const SavedRun& run, bool flip);

/// Throws `InputError` unless the embeddings of `file`, which `saved` made, compare with those of `expected`. Without a
/// record that cannot be known, and the log says so.
void require_comparable(const std::filesystem::path& file, const std::optional<Provenance>& saved,
                        const Provenance& expected);

}  // namespace tessera
