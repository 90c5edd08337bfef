#include <cstdio>

#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/logging/run_folder.h>
#include <tessera/train/loop/stop_signals.h>
#include <tessera/train/loop/trainer.h>

namespace tessera {
namespace {

TrainResult train_with_status_line(const RunConfig& config, const Group& world) {
  if (world.rank() != 0 || !StatusLine::suits(stderr)) return train(config, {.stop_requested = StopSignals::received});
  const StatusLine status(stderr);
  return train(config, {[&](std::string_view line) { status.show(line); }, StopSignals::received});
}

/// The `config.yaml` of a copied run continues the copy. One that was renamed or rewritten there is not known for the
/// run's own, and still names the folder that it was copied from.
void warn_of_stale_output(const config::Path& output) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (output.place.line == 0) return;
  const RunPaths beside{fs::canonical(output.place.source, absent).parent_path()};
  const bool lies_in_a_run = fs::exists(beside.metrics(), absent) && fs::exists(beside.checkpoints(), absent);
  if (!lies_in_a_run || fs::equivalent(beside.folder, output.path, absent)) return;
  log_warning(
      "{}this config lies in the run '{}', but its output is '{}', which is used. To go on with the first, give it as "
      "output=FOLDER.",
      output.place.origin(), beside.folder, output.path);
}

TrainResult run_training(const ConfigArguments& arguments, const Registry& registry) {
  const StopSignals signals;
  const Group world = Group::world();
  const RunConfig config =
      run_collectively(world, [&] { return load_run_config(arguments.path, arguments.overrides, registry); });
  warn_of_stale_output(config.output);
  TrainResult result = train_with_status_line(config, world);
  try {
    print_result(to_json(result.latest) + '\n');
  } catch (const Error& error) {
    log_warning("{}. The figures are in metrics.jsonl.", error.what());
  }
  world.barrier();  // the first rank to exit with a status other than 0 makes the launcher end the rest
  return result;
}

}  // namespace

Command train_command(const Registry& registry, bool& interrupted) {
  return make_command<ConfigArguments>(
      "train", "Train from a config. The same command again resumes.",
      [&](const ConfigArguments& arguments) { interrupted = run_training(arguments, registry).interrupted; },
      "configs/fashion_arcface.yaml train.epochs=5 output=runs/longer");
}

}  // namespace tessera
