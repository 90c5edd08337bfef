#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/inference/export/export.h>

namespace tessera {
namespace {

struct ExportArguments {
  RunArguments run;
  std::string output;
  bool classes = false;
  bool unnormalized = false;
};

void describe(CommandLine& line, ExportArguments& arguments) {
  describe(line, arguments.run);
  line.overrides(arguments.run.overrides);
  line.option("-o,--output", "FILE", arguments.output, "A .onnx or .safetensors file", CommandLine::Need::required);
  line.flag("--classes", arguments.classes, "Also write the class centres and names, beside it");
  line.flag("--unnormalized", arguments.unnormalized, "In ONNX, do not scale embeddings to length 1");
}

void run_export(const ExportArguments& arguments, const Registry& registry) {
  check_export_path(arguments.output);
  SavedRunOptions options = arguments.run.options();
  options.overrides.insert(options.overrides.begin(), {"device=cpu", "precision=fp32"});
  options.needs_class_rows = arguments.classes;
  const SavedRun run(arguments.run.path, options, registry);
  const ExportOptions contents{.normalize = !arguments.unnormalized, .classes = arguments.classes};
  for (const auto& path : export_run(run, arguments.output, contents)) {
    log_info("Wrote {} ({})", path, format_bytes(static_cast<int64_t>(std::filesystem::file_size(path))));
  }
}

}  // namespace

Command export_command(const Registry& registry) {
  return make_command<ExportArguments>(
      "export", "Write a run's network as ONNX, or as safetensors for PyTorch.",
      [&registry](const ExportArguments& arguments) {
        on_first_rank(Group::world(), [&] { run_export(arguments, registry); });
      },
      "runs/products -o products.onnx");
}

}  // namespace tessera
