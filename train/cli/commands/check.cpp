#include <tessera/core/allocator.h>
#include <tessera/core/log.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/check/dry_run.h>
#include <tessera/train/cli/check/samples.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/evaluation/overlap.h>
#include <tessera/train/recipe/devices.h>

namespace tessera {
namespace {

constexpr int64_t quick_samples = 1000;

struct CheckArguments {
  ConfigArguments config;
  bool quick = false;
};

void describe(CommandLine& line, CheckArguments& arguments) {
  describe(line, arguments.config);
  line.flag("--quick", arguments.quick, text("Read only {} samples of each set", quick_samples));
}

/// A config for a GPU is often checked where there is none.
TensorOptions intended_compute(const RunConfig& config) {
  if (config.device != DeviceChoice::cuda || cuda_available()) return choose_compute(config);
  log_warning("The config asks for a GPU, but none is usable here: {}", cuda_support().obstacle);
  return choose_compute(config, {.devices = 1});
}

void print_dry_run(const DryRun& result, const RunConfig& config, TensorOptions compute) {
  const MemoryEstimate& memory = result.memory;
  const bool has_class_rows = result.class_parameters > 0;
  print_result(text("Model: {} with {} parameters{}, in {} on {}\n", result.model, result.parameters,
                    has_class_rows ? text(" and {} in class rows", result.class_parameters) : "", compute.dtype,
                    compute.device.is_cuda() ? "a GPU" : "the CPU"));
  print_result(text("Memory: about {} on one rank: {} for the network, {}{} for {} samples\n",
                    format_bytes(memory.total()), format_bytes(memory.network),
                    has_class_rows ? text("{} for class rows, ", format_bytes(memory.class_rows)) : "",
                    format_bytes(memory.pass), config.samples_per_pass()));
  if (compute.device.is_cuda() && !cuda_available()) return;
  const int64_t available = available_memory(compute.device);
  if (memory.total() <= available) return;
  log_warning("Only {} is free here. Ranks divide {}the samples, and train.accumulate the samples.",
              format_bytes(available), has_class_rows ? "the class rows and " : "");
}

/// Prints the set's counts and faults, and returns how many of those there are.
int64_t check_set(const std::string& key, const Dataset& set, bool quick) {
  const SampleFaults faults = find_faults(set, quick ? quick_samples : set.size());
  print_result(text("{}: {} samples{}, from {}. Read {}: {}\n", key, set.size(),
                    set.classes() > 0 ? text(" in {} classes", set.classes()) : "", set.source(),
                    faults.tried == set.size() ? "all" : std::to_string(faults.tried),
                    faults.count == 0 ? "no faults" : text("{} cannot be used", faults.count)));
  for (const std::string& fault : faults.first) print_result(text("  {}\n", fault));
  if (faults.count > std::ssize(faults.first)) {
    print_result(text("  and {} more\n", faults.count - faults.first.size()));
  }
  return faults.count;
}

void check(const CheckArguments& arguments, const Registry& registry) {
  RunConfig config = load_run_config(arguments.config.path, arguments.config.overrides, registry);
  config.require_even_shares(1);
  DataOptions& data = config.data.shared;
  const bool skips = std::exchange(data.on_error, OnError::stop) == OnError::skip;
  const int64_t tolerated = skips ? data.max_skipped : 0;
  data.preload = false;
  config.output = {};  // so that nothing is written

  const DatasetPointer training = config.open_training_set();
  const std::vector<EvaluationSet> evaluation = config.open_evaluation_sets(*training);
  const TensorOptions compute = intended_compute(config);
  print_dry_run(dry_run(config, training, evaluation, compute.dtype), config, compute);

  warn_of_overlap(*training, evaluation, arguments.quick ? Effort::quick : Effort::thorough);
  int64_t worst = check_set("data.train", *training, arguments.quick);
  for (const EvaluationSet& set : evaluation) {
    const int64_t faults = check_set(set.place.key, *set.samples, arguments.quick);
    // A set without classes is one of pairs, and their folds would shift if one were left out.
    set.place.require(faults == 0 || set.samples->classes() > 0,
                      "cannot be evaluated until what is listed is repaired");
    worst = std::max(worst, faults);
    if (set.gallery) worst = std::max(worst, check_set(set.place.key + ".gallery", *set.gallery, arguments.quick));
  }
  require<InputError>(worst <= tolerated, "a set has {} that cannot be used. Repair or remove what is listed, or {}.",
                      worst == 1 ? "a sample" : text("{} samples", worst),
                      skips ? "raise data.max_skipped" : "set data.on_error=skip");
}

}  // namespace

Command check_command(const Registry& registry) {
  return make_command<CheckArguments>(
      "check", "Read a config and all its data, and estimate the memory.",
      [&](const CheckArguments& arguments) { check(arguments, registry); }, "products.yaml");
}

}  // namespace tessera
