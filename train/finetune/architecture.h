// What the names and shapes of a network's tensors tell of it.
#pragma once

#include <span>

#include <tessera/train/finetune/names.h>

namespace tessera {

/// Keys of a config's section, with their values as YAML.
using Settings = std::map<std::string, std::string>;

struct Architecture {
  std::string type;  ///< A built-in `model.type`; empty if the tensors are of none.
  Settings keys;
};

/// From tensors with our names, under any prefix. A ViT's `grid` of positions is taken to be square, unless it is
/// given.
Architecture architecture_of(const TensorShapes& shapes, std::array<int64_t, 2> grid = {});

/// The name of a well-known architecture that we lack, if one of the tensors' `names` gives it away; else empty.
std::string lacking_architecture(std::span<const std::string> names);

}  // namespace tessera
