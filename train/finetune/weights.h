#pragma once

#include <tessera/nn/module.h>
#include <tessera/train/config/values.h>

namespace tessera {

/// What became of the tensors of a file and a network, by name.
struct LoadedWeights {
  std::vector<std::string> loaded;
  std::vector<std::string> fresh;    ///< The file lacks them, as expected: they are of layers on top of the backbone.
  std::vector<std::string> missing;  ///< The file lacks them, although they are the backbone's.
  std::vector<std::string> misfits;  ///< The file has another shape. Each name is followed by both shapes.
  std::vector<std::string> unused;   ///< The network has no place for them.
  std::vector<std::string> dropped;  ///< Those of `unused` that are of the file's backbone, which is thus another.
};

struct LoadOptions {
  std::string prefix;      ///< Takes only the tensors whose names begin with this part.
  std::string model_type;  ///< The network's `model.type`, for advice.
  /// Refuses, where training would warn: weights of another architecture, and those that leave anything random.
  bool exact = false;
};

/// Copies into `network` each tensor of `weights` that has the name and the shape of one of its own, and logs what was
/// left. `weights` is a safetensors file, a model hub's folder, or a name in the Hugging Face cache. Its names may be
/// another library's, and may share a prefix such as "module.". If it fits less than half of the backbone's tensors,
/// that is an `InputError`.
LoadedWeights load_weights(const nn::Module& network, const config::Path& weights, const LoadOptions& options = {});

}  // namespace tessera
