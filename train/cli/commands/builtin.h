// The subcommands of `tessera`, each in the file of its name. A command's `registry` outlives it.
#pragma once

#include <tessera/train/cli/command.h>
#include <tessera/train/recipe/registry.h>

namespace tessera {

/// Sets `interrupted` if the training has saved and stopped with steps left to do.
Command train_command(const Registry& registry, bool& interrupted);
Command check_command(const Registry& registry);
Command eval_command(const Registry& registry);
Command embed_command(const Registry& registry);
Command predict_command(const Registry& registry);
Command audit_command(const Registry& registry);
Command export_command(const Registry& registry);

}  // namespace tessera
