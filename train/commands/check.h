#pragma once

#include <tessera/train/commands/command.h>
#include <tessera/train/registry.h>

namespace tessera {

/// `tessera check`: finds what would stop a run, without starting one. `registry` outlives it.
Command check_command(const Registry& registry);

}  // namespace tessera
