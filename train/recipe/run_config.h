#pragma once

#include <algorithm>
#include <filesystem>
#include <span>

#include <tessera/train/recipe/evaluation_config.h>
#include <tessera/train/recipe/head_config.h>
#include <tessera/train/recipe/optimizer_config.h>
#include <tessera/train/recipe/registry.h>
#include <tessera/train/recipe/schedule.h>

namespace tessera {

enum class DeviceChoice { automatic, cpu, cuda };
enum class Precision { automatic, bf16, fp32, fp64 };

struct DataConfig {
  config::Component<DatasetMaker> train;
  std::vector<EvaluationSetConfig> eval;
  DataOptions shared;
};

struct TrainConfig {
  int64_t epochs = 1;
  std::optional<int64_t> steps;
  double clip_norm = 0;
  int64_t accumulate = 1;
  config::Path init_from;
  std::optional<int64_t> stop_at;
  std::optional<config::Duration> max_time;
  config::Interval log_every{.steps = 50};
  config::Interval checkpoint_every{.seconds = 600};
  int64_t keep_checkpoints = 3;
  bool log_grad_norms = false;
  bool graph = true;
  double average = 0;
};

struct DistributedConfig {
  config::Duration timeout{.seconds = 600};
  bool share_gpus = false;
};

/// A whole config. docs/config.md says what each key means.
struct RunConfig {
  int64_t seed = 0;
  config::Component<TaskMaker> task{{.type = "classify"}};
  DeviceChoice device = DeviceChoice::automatic;
  config::Place device_place;
  Precision precision = Precision::automatic;
  bool deterministic = true;
  config::Path output;
  DataConfig data;
  ModelConfig model{{{.type = "iresnet"}}};
  HeadConfig head;
  OptimizerConfig optimizer;
  Schedule schedule;
  TrainConfig train;
  EvalConfig eval;
  DistributedConfig distributed;

  /// The keys as they were read, with every default filled in: what a run records, and compares when it resumes.
  config::Node resolved;

  /// Of a training step, over all ranks: the batch, or one of its micro-batches.
  int64_t samples_per_pass() const { return std::max<int64_t>(data.shared.batch_size / train.accumulate, 1); }
  EvaluationOptions evaluation_options() const {
    return {data.shared, eval.batch_size.value_or(samples_per_pass()), eval.flip, eval.fars};
  }
  /// Throws `InputError` unless a batch divides among `ranks`, and then into the micro-batches of `train.accumulate`.
  void require_even_shares(int ranks) const;

  /// `data.train`, less what `data.eval` holds out of it.
  DatasetPointer open_training_set() const;
  /// The sets of `data.eval`, in its order. `training` is what the run trains on, or its outline in a checkpoint.
  std::vector<EvaluationSet> open_evaluation_sets(const Dataset& training) const;
};

/// Reads and checks a YAML file, with overrides such as "train.epochs=3". Any fault is an `InputError`.
RunConfig load_run_config(const std::filesystem::path& path, std::span<const std::string> overrides = {},
                          const Registry& registry = builtin_registry());
/// The same for the `tree` that `config::load` made of the file.
RunConfig read_run_config(const config::Node& tree, const std::filesystem::path& path, const Registry& registry);

/// Every key, as the Markdown of docs/config.md.
std::string config_reference(const Registry& registry = builtin_registry());

}  // namespace tessera
