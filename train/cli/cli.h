#pragma once

#include <tessera/train/cli/command.h>
#include <tessera/train/recipe/registry.h>

namespace tessera {

/// 75 is the customary status for "try again": the run has saved, and the same command resumes it.
enum ExitStatus : int { exit_done = 0, exit_failed = 1, exit_bad_input = 2, exit_interrupted = 75 };

/// The `tessera` command, for `main` to return. Results go to standard output, and all else to the log.
/// It takes the signals that stop a training, and ends the process if a collective is stuck on a GPU.
int run_cli(int argc, const char* const* argv, const Registry& registry = builtin_registry(),
            const std::vector<Command>& extra_commands = {});

}  // namespace tessera
