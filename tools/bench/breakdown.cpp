// Where the time of a config's step goes. Each rank also times its share of the work as if it were alone, so what the
// job's step takes beyond that is communication that nothing hid, and waiting for slower ranks.
#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/evaluation/features.h>
#include <tessera/train/logging/stopwatch.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/recipe/devices.h>
#include <tessera/train/recipe/open_sets.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

/// Per batch, with nothing to do but read.
double input_seconds(Loader& loader) {
  constexpr int read_ahead = 5;
  constexpr int timed = 20;
  for (int batch = 0; batch < read_ahead; ++batch) loader.next();
  const Stopwatch watch;
  for (int batch = 0; batch < timed; ++batch) loader.next();
  loader.seconds_waited();  // for the last upload
  return watch.seconds() / timed;
}

double step_seconds(const TaskContext& context, const Batch& batch) {
  Learner learner(context);
  learner.optimizer().set_lr(0);  // or one batch, learned again and again, might diverge and block the update
  return median_seconds(context.compute.device, [&] { learner.learn_from(batch); });
}

struct StepParts {
  double backbone = 0;
  double head = 0;
  double update = 0;
};

/// One rank's work without the others: the network on its own samples, and its own classes for everyone's.
class LoneRank : public nn::Module {
 public:
  explicit LoneRank(const TaskContext& context) : config_(context.config), device_(context.compute.device) {
    const int64_t ranks = context.group.size();
    const Model model = config_.model({.input = context.training->layout(), .place = config_.model.place});
    nn::ClassifierOptions options = config_.head.classifier_options();
    options.classes = (context.training->classes() + ranks - 1) / ranks;
    options.features = model.features;
    options.compute = context.compute;
    network_ = &add_module("model", model.network);
    head_ = &add_module("head", std::make_shared<nn::DistributedClassifier>(options));
    to(context.compute);

    const int64_t samples = config_.samples_per_pass();
    features_ = randn({samples, model.features}, {wide(context.compute.dtype), device_}).set_requires_grad();
    labels_ = (rand({samples}, {DType::float64, device_}) * static_cast<double>(options.classes)).to(DType::int64);
  }

  StepParts time(const Batch& batch) {
    const int64_t passes = config_.train.accumulate;
    const Tensor inputs = slice(batch.inputs, 0, 0, batch.size() / passes);
    const auto optimizer = config_.optimizer.rule(group_parameters(*this, config_.optimizer));
    optimizer->set_lr(0);
    optimizer->set_clip_norm(config_.train.clip_norm);
    const auto seconds_with = [&](bool backbone, bool head) {
      return median_seconds(device_, [&] {
        for (int64_t pass = 0; pass < passes; ++pass) {
          const Tensor own = backbone ? mean(features_of(*network_, inputs, config_.data.shared)) : Tensor{};
          if (own.defined() && own.requires_grad()) own.backward();
          if (head) head_->classify(features_, labels_).loss.backward();
        }
        if (backbone && head) optimizer->step();
        optimizer->zero_grad();
        features_.zero_grad();
      });
    };
    StepParts parts{.backbone = seconds_with(true, false), .head = seconds_with(false, true)};
    parts.update = std::max(seconds_with(true, true) - parts.backbone - parts.head, 0.0);
    return parts;
  }

 private:
  const RunConfig& config_;
  Device device_;
  nn::Layer* network_;
  nn::DistributedClassifier* head_;
  Tensor features_;
  Tensor labels_;
};

/// The job's throughput over that of a single rank with all the classes, as JSON: null if they do not fit.
std::string scaling_of(double step, const TaskContext& context, const Batch& batch) {
  RunConfig single = context.config;
  single.data.shared.batch_size = batch.size();
  return text_from_first_rank(context.group, [&]() -> std::string {
    try {
      return text("{:.2f}",
                  context.group.size() * step_seconds({single, context.training, {}, context.compute}, batch) / step);
    } catch (const OutOfMemory&) {
      return "null";
    }
  });
}

}  // namespace

void break_down(const std::string& config_path, const Changes& changes) {
  const Group world = Group::world();
  const RunConfig config = run_collectively(world, [&] {
    RunConfig read = load_run_config(config_path, changes);
    read.require_even_shares(world.size());
    read.eval = {};
    return read;
  });
  const TensorOptions compute = join_ranks(config, world);
  const TaskContext context{config, open_training_set(config, world, compute.device), {}, compute, world};
  const int64_t samples = config.data.shared.batch_size;
  std::string line = text(R"({{"device": {:?}, "ranks": {})", device_name(compute.device), world.size());
  const auto note = [&](std::string_view name, double own_seconds) {
    const double slowest = world.all_reduce(from_values<double>({own_seconds}), ReduceOp::max).item();
    line += text(R"(, "{}_ms": {:.3f})", name, 1e3 * slowest);
    return slowest;
  };

  Loader loader(context.training, training_loader_options(config, world, compute.device));
  note("input", run_collectively(world, [&] { return input_seconds(loader); }));
  const double step = note("step", step_seconds(context, loader.batch()));
  if (config.task.type == "classify") {
    const StepParts parts = run_collectively(world, [&] { return LoneRank(context).time(loader.batch()); });
    double rest = step - note("backbone", parts.backbone);
    rest -= note("head", parts.head);
    rest -= note("update", parts.update);
    if (world.size() > 1) note("communication", std::max(rest, 0.0));
  }
  if (world.size() > 1) line += text(R"(, "scaling": {})", scaling_of(step, context, loader.batch()));
  print_line(text(R"({}, "samples_per_s": {:.0f}}})", line, samples / step));
}

}  // namespace tessera::bench
