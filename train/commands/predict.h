#pragma once

#include <tessera/train/commands/command.h>
#include <tessera/train/registry.h>

namespace tessera {

/// `tessera predict`. The registry outlives it.
Command predict_command(const Registry& registry);

}  // namespace tessera
