#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/inference/evaluate_embeddings.h>
#include <tessera/train/inference/evaluate_run.h>

namespace tessera {
namespace {

struct EvalArguments {
  RunArguments run;
  std::string gallery;
};

void describe(CommandLine& line, EvalArguments& arguments) {
  describe(line, arguments.run);
  line.overrides(arguments.run.overrides);
  line.option("--gallery", "FILE.npy", arguments.gallery, "If RUN is a .npy from embed: what those embeddings search");
}

MetricsRecord evaluate_as_asked(const EvalArguments& arguments, const Registry& registry) {
  const RunArguments& run = arguments.run;
  if (names_embeddings(run.path)) {
    run.require_no_checkpoint();
    return {.split = Split::eval, .values = evaluate_embeddings(run.path, arguments.gallery, run.overrides)};
  }
  require<InputError>(arguments.gallery.empty(),
                      "--gallery is for saved embeddings. For a run, set data.eval.gallery.");
  return evaluate_run(run.path, run.options(), registry);
}

}  // namespace

Command eval_command(const Registry& registry) {
  return make_command<EvalArguments>(
      "eval", "Print the metrics of a run, or of saved embeddings, as JSON.",
      [&](const EvalArguments& arguments) { print_result(to_json(evaluate_as_asked(arguments, registry)) + '\n'); },
      "runs/products");
}

}  // namespace tessera
