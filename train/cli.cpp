#include <charconv>
#include <cstdio>
#include <new>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include <tessera/train/cli.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/evaluate_run.h>
#include <tessera/train/run/progress.h>
#include <tessera/train/trainer.h>

namespace tessera {
namespace {

constexpr char overrides_help[] = "Changes to the config, such as device=cpu";

void print_result(const std::string& result) {
  require(std::fputs(result.c_str(), stdout) >= 0 && std::fflush(stdout) == 0, "cannot write to standard output");
}

MetricsRecord train_with_status_line(const RunConfig& config) {
  if (!StatusLine::suits(stderr)) return train(config);
  const StatusLine status(stderr);
  return train(config, [&](std::string_view line) { status.show(line); });
}

void define_train(CLI::App& command, const Registry& registry) {
  struct Arguments {
    std::string config;
    std::vector<std::string> overrides;
  };
  const auto arguments = std::make_shared<Arguments>();
  command.add_option("CONFIG", arguments->config, "A YAML file")->required();
  command.add_option("OVERRIDES", arguments->overrides, overrides_help)->type_name("KEY=VALUE");
  command.callback([arguments, &registry] {
    const RunConfig config = load_run_config(arguments->config, arguments->overrides, registry);
    print_result(to_json(train_with_status_line(config)) + '\n');
  });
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

std::vector<Command> builtin_commands(const Registry& registry) {
  return {
      {"train", "Train from a config. The same command again resumes.",
       [&](CLI::App& command) { define_train(command, registry); }},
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

int report(ExitStatus status, std::string_view message) {
  log_message(LogLevel::error, message);
  return status;
}

}  // namespace

int run_cli(int argc, const char* const* argv, const Registry& registry, const std::vector<Command>& extra_commands) {
  try {
    std::vector<Command> commands = builtin_commands(registry);
    commands.insert(commands.end(), extra_commands.begin(), extra_commands.end());
    run_command(argc, argv, commands);
    return exit_done;
  } catch (const InputError& error) {
    return report(exit_bad_input, error.what());
  } catch (const std::bad_alloc&) {
    return report(exit_failed, "out of host memory. Lower data.batch_size or data.workers.");
  } catch (const std::exception& error) {
    return report(exit_failed, error.what());
  }
}

}  // namespace tessera
