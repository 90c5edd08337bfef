#pragma once

#include <tessera/train/commands/command.h>
#include <tessera/train/registry.h>

namespace tessera {

/// `tessera export`. The registry outlives it.
Command export_command(const Registry& registry);

}  // namespace tessera
