#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <new>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <tessera/distributed/job.h>
#include <tessera/train/cli.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/evaluate_run.h>
#include <tessera/train/ranks/together.h>
#include <tessera/train/run/progress.h>
#include <tessera/train/run/stop_signals.h>
#include <tessera/train/trainer.h>
#include <tessera/train/utilities/quiet.h>

namespace tessera {
namespace {

constexpr char overrides_help[] = "Changes to the config, such as device=cpu";

void print_result(const std::string& result) {
  if (print_suppressed()) return;
  require(std::fputs(result.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, "cannot write to standard output");
}

TrainResult train_with_status_line(const RunConfig& config, const Group& world) {
  if (world.rank() != 0 || !StatusLine::suits(stderr)) return train(config, {.stop_requested = StopSignals::received});
  const StatusLine status(stderr);
  return train(config, {[&](std::string_view line) { status.show(line); }, StopSignals::received});
}

ExitStatus run_training(const std::string& path, const std::vector<std::string>& overrides, const Registry& registry) {
  const StopSignals signals;
  const Group world = Group::world();
  RunConfig config;
  together(world, [&] { config = load_run_config(path, overrides, registry); });
  const TrainResult result = train_with_status_line(config, world);
  print_result(to_json(result.latest) + '\n');
  world.barrier();  // the first rank to exit with a status other than 0 makes the launcher end the rest
  return result.interrupted ? exit_interrupted : exit_done;
}

void define_train(CLI::App& command, const Registry& registry, ExitStatus& status) {
  struct Arguments {
    std::string config;
    std::vector<std::string> overrides;
  };
  const auto arguments = std::make_shared<Arguments>();
  command.add_option("CONFIG", arguments->config, "A YAML file")->required();
  command.add_option("OVERRIDES", arguments->overrides, overrides_help)->type_name("KEY=VALUE");
  command.callback(
      [arguments, &registry, &status] { status = run_training(arguments->config, arguments->overrides, registry); });
}

std::optional<int64_t> parse_checkpoint(const std::string& choice) {
  if (choice == "last") return std::nullopt;
  int64_t step = 0;
  const auto [end, error] = std::from_chars(choice.data(), choice.data() + choice.size(), step);
  require<InputError>(error == std::errc() && end == choice.data() + choice.size(),
                      "--checkpoint is '{}', but must be 'last' or a step", choice);
  return step;
}

void define_eval(CLI::App& command, const Registry& registry) {
  struct Arguments {
    std::string run;
    std::string checkpoint = "last";
    std::vector<std::string> overrides;
  };
  const auto arguments = std::make_shared<Arguments>();
  command.add_option("RUN", arguments->run, "A run folder")->required();
  command.add_option("OVERRIDES", arguments->overrides, overrides_help)->type_name("KEY=VALUE");
  command.add_option("--checkpoint", arguments->checkpoint, "The checkpoint, by its step")->type_name("last|N");
  command.callback([arguments, &registry] {
    const EvaluateOptions options{.step = parse_checkpoint(arguments->checkpoint), .overrides = arguments->overrides};
    print_result(to_json(evaluate_run(arguments->run, options, registry)) + '\n');
  });
}

std::vector<Command> builtin_commands(const Registry& registry, ExitStatus& status) {
  return {
      {"train", "Train from a config. The same command again resumes.",
       [&](CLI::App& command) { define_train(command, registry, status); }},
      {"eval", "Print a run's metrics as JSON.", [&](CLI::App& command) { define_eval(command, registry); }},
      {"reference", "Print every config key, as Markdown.",
       [&](CLI::App& command) { command.callback([&] { print_result(config_reference(registry)); }); }},
  };
}

/// CLI11 would only say that a subcommand is required.
void require_known_command(const std::string& word, const std::vector<Command>& commands) {
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.name);
  if (word.starts_with('-') || std::ranges::find(names, word) != names.end()) return;
  require<InputError>(!word.empty(), "name a command: {}. --help says what each does.", config::join(names));
  const std::string meant = config::closest(word, names);
  require<InputError>(meant.empty(), "unknown command '{}'. Did you mean '{}'?", word, meant);
  fail<InputError>("unknown command '{}'. The commands are {}.", word, config::join(names));
}

void run_command(int argc, const char* const* argv, const std::vector<Command>& commands) {
  require_known_command(argc > 1 ? argv[1] : "", commands);
  CLI::App app("Trains embedding models and classifiers.", "tessera");
  app.set_version_flag("--version", "tessera " TESSERA_VERSION);
  app.require_subcommand(1);
  for (const Command& command : commands) command.define(*app.add_subcommand(command.name, command.help));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {  // for help, or the version
    app.exit(request);
  } catch (const CLI::ParseError& error) {
    fail<InputError>("{}. --help shows the usage.", error.what());
  }
}

int report(const Group& world, ExitStatus status, const std::exception& error) {
  const bool shared = dynamic_cast<const SharedFailure*>(&error) != nullptr;
  if (!shared || world.rank() == 0) log_message(LogLevel::error, with_origin(world, error));
  try {
    if (shared) world.barrier();  // or the launcher might end rank 0 before it has spoken
  } catch (const Error& stall) {
    log_message(LogLevel::error, with_origin(world, stall));
  }
  return status;
}

/// The main thread is waiting for the GPU, and so would any destructor.
void end_process_on_stall(const Group& world) {
  set_stall_handler([rank = world.rank()](const std::string& message) {
    log_message(LogLevel::error, text("rank {}: {}", rank, message));
    std::_Exit(exit_failed);
  });
}

}  // namespace

int run_cli(int argc, const char* const* argv, const Registry& registry, const std::vector<Command>& extra_commands) {
  Group world;
  try {
    world = Group::world();
    end_process_on_stall(world);
    ExitStatus status = exit_done;
    std::vector<Command> commands = builtin_commands(registry, status);
    commands.insert(commands.end(), extra_commands.begin(), extra_commands.end());
    run_command(argc, argv, commands);
    return status;
  } catch (const InputError& error) {
    return report(world, exit_bad_input, error);
  } catch (const std::bad_alloc&) {
    return report(world, exit_failed, OutOfMemory("out of host memory. Lower data.batch_size or data.workers."));
  } catch (const std::exception& error) {
    return report(world, exit_failed, error);
  }
}

}  // namespace tessera
