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
};

/// Copies into `network` each tensor of a safetensors file that has the name and the shape of one of its own, and logs
/// what was left. The file's names may share a prefix, such as "module.". `weights` may also be a folder that holds
/// "model.safetensors". A file that fits less than half of the backbone's tensors is an `InputError`.
LoadedWeights load_weights(const nn::Module& network, const config::Path& weights);

}  // namespace tessera
