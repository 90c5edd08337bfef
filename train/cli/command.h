// A subcommand of `tessera`. Its arguments are a struct, described once as a config's options are:
//
//   struct CountArguments {
//     std::string folder;
//     int64_t limit = 10;
//   };
//
//   void describe(CommandLine& line, CountArguments& arguments) {
//     line.positional("FOLDER", arguments.folder, "Where to count");
//     line.option("--limit", "N", arguments.limit, "When to stop");
//   }
//
//   Command count = make_command<CountArguments>("count", "Count files.", [](const CountArguments& arguments) {...});
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace CLI {
class App;
}

namespace tessera {

/// Binds a command's arguments to variables, which outlive it. An option's `names` are such as "-o,--output", and its
/// `placeholder` stands for the value in the help.
class CommandLine {
 public:
  enum class Need { optional, required };

  explicit CommandLine(CLI::App& app) : app_(app) {}

  /// One that must be given.
  void positional(const std::string& name, std::string& value, const std::string& help);
  /// All that are left.
  void positional(const std::string& name, std::vector<std::string>& values, const std::string& help,
                  Need need = Need::optional);
  /// All that are left, as `key=value` changes to a config.
  void overrides(std::vector<std::string>& values);

  void option(const std::string& names, const std::string& placeholder, std::string& value, const std::string& help,
              Need need = Need::optional);
  void option(const std::string& names, const std::string& placeholder, int64_t& value, const std::string& help);
  void flag(const std::string& names, bool& value, const std::string& help);

  /// What to do once the variables are filled. What it throws is shown as one line, and sets the exit status.
  void on_run(std::function<void()> work);

 private:
  CLI::App& app_;
};

struct Command {
  std::string name;
  std::string help;
  std::function<void(CommandLine& line)> define;
  std::string example;  ///< Arguments that the help shows after the name.
};

/// The command that fills an `Arguments` by its `describe`, and hands it to `run`.
template <class Arguments>
Command make_command(std::string name, std::string help, std::function<void(const Arguments&)> run,
                     std::string example = {}) {
  return {std::move(name), std::move(help),
          [run = std::move(run)](CommandLine& line) {
            const auto arguments = std::make_shared<Arguments>();
            describe(line, *arguments);
            line.on_run([run, arguments] { run(*arguments); });
          },
          std::move(example)};
}

/// Writes text to standard output, with control characters spelled out, unless `suppress_print` has silenced this rank.
void print_result(std::string_view result);

}  // namespace tessera
