#pragma once

#include <tessera/train/commands/command.h>
#include <tessera/train/registry.h>

namespace tessera {

/// `tessera embed`. The registry outlives it.
Command embed_command(const Registry& registry);

}  // namespace tessera
