#pragma once

#include <tessera/train/recipe/registry.h>

namespace tessera {

/// Adds the task `sequence`, the model `router`, and the sets `lookup` and `text`.
void add_sequence_types(Registry& registry);

}  // namespace tessera
