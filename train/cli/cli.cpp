#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fcntl.h>
#include <tessera_version.h>
#include <unistd.h>

#include <tessera/core/escape.h>
#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/distributed/job.h>
#include <tessera/train/cli/cli.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/config/reference.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/files/mappings.h>
#include <tessera/train/logging/quiet.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {
namespace {

/// Whoever read standard output has seen enough, as `head` does.
struct OutputUnread : Error {
  using Error::Error;
};

/// A write to a broken pipe or past `ulimit -f` then fails with a reason, instead of ending the process. And no file
/// gets the number of a closed stream, and with it the lines that were meant for that.
void survive_broken_streams() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (::fcntl(stream, F_GETFD) < 0) ::open("/dev/null", O_RDONLY);  // the lowest free number; writes still fail
  }
}

Command reference_command(const Registry& registry) {
  const auto define = [&registry](CommandLine& line) {
    const auto terms = std::make_shared<std::vector<std::string>>();
    line.positional("WORD", *terms, "Prints only the keys that mention every one of these");
    line.on_run([&registry, terms] { print_result(config::filter_reference(config_reference(registry), *terms)); });
  };
  return {"reference", "Print the config keys, as Markdown.", define, "margin"};
}

std::vector<Command> builtin_commands(const Registry& registry, bool& interrupted) {
  return {
      train_command(registry, interrupted),
      check_command(registry),
      eval_command(registry),
      embed_command(registry),
      predict_command(registry),
      audit_command(registry),
      export_command(registry),
      reference_command(registry),
  };
}

/// CLI11 would only say that a subcommand is required.
void require_known_command(const std::string& name, const std::vector<Command>& commands) {
  std::vector<std::string> names;
  names.reserve(commands.size());
  for (const Command& command : commands) names.push_back(command.name);
  if (name.starts_with('-') || std::ranges::find(names, name) != names.end()) return;
  require<InputError>(!name.empty(), "name a command: {}. --help says what each does.", config::join(names));
  const std::string meant = config::closest(name, names);
  require<InputError>(meant.empty(), "unknown command '{}'. Did you mean '{}'?", name, meant);
  fail<InputError>("unknown command '{}'. The commands are {}.", name, config::join(names));
}

void run_command(int argc, const char* const* argv, const std::vector<Command>& commands) {
  require_known_command(argc > 1 ? argv[1] : "", commands);
  CLI::App app("Trains embedding models and classifiers.", "tessera");
  app.set_version_flag("--version", "tessera " TESSERA_VERSION "\n" TESSERA_BUILT_WITH);
  app.require_subcommand(1);
  std::string examples = "Examples:";
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    CommandLine line(subcommand);
    command.define(line);
    if (command.example.empty()) continue;
    const std::string example = text("\n  tessera {} {}", command.name, command.example);
    subcommand.footer("Example:" + example);
    examples += example;
  }
  app.footer(examples);  // last, or each subcommand would inherit it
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

// CLI11 is slow to compile, so this file alone sees it.

void CommandLine::positional(const std::string& name, std::string& value, const std::string& help) {
  app_.add_option(name, value, help)->required();
}

void CommandLine::positional(const std::string& name, std::vector<std::string>& values, const std::string& help,
                             Need need) {
  app_.add_option(name, values, help)->required(need == Need::required);
}

void CommandLine::overrides(std::vector<std::string>& values) {
  app_.add_option("OVERRIDES", values, "Changes to the config, such as device=cpu")->type_name("KEY=VALUE");
}

void CommandLine::option(const std::string& names, const std::string& placeholder, std::string& value,
                         const std::string& help, Need need) {
  app_.add_option(names, value, help)->type_name(placeholder)->required(need == Need::required);
}

void CommandLine::option(const std::string& names, const std::string& placeholder, int64_t& value,
                         const std::string& help) {
  app_.add_option(names, value, help)->type_name(placeholder)->capture_default_str();
}

void CommandLine::flag(const std::string& names, bool& value, const std::string& help) {
  app_.add_flag(names, value, help);
}

void CommandLine::on_run(std::function<void()> work) { app_.callback(std::move(work)); }

void print_result(std::string_view result) {
  if (print_suppressed()) return;
  if (std::fputs(escape_controls(result, "\n\t").c_str(), stdout) >= 0 && std::fflush(stdout) == 0) return;
  const int cause = errno;
  const std::string message = "cannot write to standard output: " + std::generic_category().message(cause);
  if (cause == EPIPE) throw OutputUnread(message);
  throw Error(message);
}

int run_cli(int argc, const char* const* argv, const Registry& registry, const std::vector<Command>& extra_commands) {
  survive_broken_streams();
  // In CUDA's usual 8 queues the JPEG engines' work often lands behind a whole step's graph.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  Group world;
  try {
    world = Group::world();
    end_process_on_stall(world);
    const MappingWatch mapping_watch;  // after MPI, which takes the same signal
    bool interrupted = false;
    std::vector<Command> commands = builtin_commands(registry, interrupted);
    commands.insert(commands.end(), extra_commands.begin(), extra_commands.end());
    run_command(argc, argv, commands);
    if (interrupted) end_job_together();
    return interrupted ? exit_interrupted : exit_done;
  } catch (const OutputUnread&) {
    return 128 + SIGPIPE;  // quietly, and with the status that other filters have then
  } catch (const InputError& error) {
    return report(world, exit_bad_input, error);
  } catch (const std::bad_alloc&) {
    return report(world, exit_failed, OutOfMemory("out of host memory"));
  } catch (const std::exception& error) {
    return report(world, exit_failed, error);
  }
}

}  // namespace tessera
