#include <cstdio>

#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/loop/stop_signals.h>
#include <tessera/train/loop/trainer.h>

namespace tessera {
namespace {

TrainResult train_with_status_line(const RunConfig& config, const Group& world) {
  if (world.rank() != 0 || !StatusLine::suits(stderr)) return train(config, {.stop_requested = StopSignals::received});
  const StatusLine status(stderr);
  return train(config, {[&](std::string_view line) { status.show(line); }, StopSignals::received});
}

TrainResult run_training(const ConfigArguments& arguments, const Registry& registry) {
  const StopSignals signals;
  const Group world = Group::world();
  const RunConfig config =
      run_collectively(world, [&] { return load_run_config(arguments.path, arguments.overrides, registry); });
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
