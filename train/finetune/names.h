// Other libraries' names for the tensors of our networks. Ours are timm's, or InsightFace's for its networks.
#pragma once

#include <tessera/core/safetensors.h>

namespace tessera {

enum class Naming { own, transformers, torchvision };

using TensorShapes = std::map<std::string, Shape>;

/// One of our tensors in a file: the stored `parts`, joined along the first axis and given `shape`.
struct StoredTensor {
  std::vector<std::string> parts;
  Shape shape;
};

struct RenamedTensors {
  Naming naming = Naming::own;
  /// What a wrapper put before a name stays, and so does a name that no rule knows.
  std::map<std::string, StoredTensor> tensors;
};

RenamedTensors with_own_names(const TensorShapes& stored);

/// The state of a ViT or a ResNet as that library names it.
TensorMap with_names_of(Naming naming, const TensorMap& state);

/// What stands before `tail` in each name that ends with it: nothing, or a path that ends in a dot.
std::vector<std::string> prefixes_of(const TensorShapes& shapes, std::string_view tail);

}  // namespace tessera
