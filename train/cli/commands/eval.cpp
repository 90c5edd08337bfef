#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/inference/evaluate_run.h>

namespace tessera {
namespace {

struct EvalArguments {
  RunArguments run;
};

void describe(CommandLine& line, EvalArguments& arguments) {
  describe(line, arguments.run);
  line.overrides(arguments.run.overrides);
}

}  // namespace

Command eval_command(const Registry& registry) {
  return make_command<EvalArguments>(
      "eval", "Print a run's metrics as JSON.",
      [&](const EvalArguments& arguments) {
        print_result(to_json(evaluate_run(arguments.run.path, arguments.run.options(), registry)) + '\n');
      },
      "runs/products");
}

}  // namespace tessera
