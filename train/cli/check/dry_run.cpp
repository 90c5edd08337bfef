#include <algorithm>

#include <tessera/core/allocator.h>
#include <tessera/core/log.h>
#include <tessera/train/cli/check/dry_run.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/loop/checkpointing.h>
#include <tessera/train/loop/learner.h>

namespace tessera {
namespace {

constexpr int64_t most_classes = 10'000;

/// Blank samples in the first classes of a set, and perhaps one class more.
class StandIn final : public DatasetView {
 public:
  explicit StandIn(DatasetPointer dataset, std::optional<std::string> extra_class = std::nullopt)
      : DatasetView(std::move(dataset)),
        kept_(std::min(inner().classes(), most_classes)),
        extra_(std::move(extra_class)) {}

  int64_t classes() const override { return extra_ ? kept_ + 1 : kept_; }
  std::string class_name(int64_t label) const override {
    return label < kept_ ? inner().class_name(label) : extra_.value_or("");
  }
  bool has_numbered_classes() const override { return !extra_ && inner().has_numbered_classes(); }
  int64_t size() const override { return std::max<int64_t>(inner().size(), 4); }
  int64_t label(int64_t index) const override {
    return inner().size() > 0 && kept_ > 0 ? inner().label(index % inner().size()) % kept_ : 0;
  }

  int64_t read(int64_t, RandomStream&, std::span<uint8_t> input) const override {
    std::ranges::fill(input, 0);
    return 0;
  }

 private:
  int64_t kept_;
  std::optional<std::string> extra_;
};

/// A set that has a class unknown to the stand-in of `training` just if `samples` has one unknown to `training`.
DatasetPointer stand_in_for(const DatasetPointer& samples, const DatasetPointer& training) {
  if (training->classes() <= most_classes) return samples;
  const DatasetPointer matched = with_classes_of(training, samples);
  const int64_t unseen = matched->classes() - training->classes();
  if (unseen == samples->classes()) return samples;
  return std::make_shared<StandIn>(training,
                                   unseen > 0 ? std::optional(matched->class_name(training->classes())) : std::nullopt);
}

int64_t peak_of_step(Learner& learner, const DatasetPointer& samples, int64_t count) {
  Loader loader(samples, {.batch_size = count, .workers = 1});
  const Batch batch = loader.next();
  reset_peak_memory(Device::cpu());
  learner.learn_from(batch);
  return memory_stats(Device::cpu()).peak;
}

}  // namespace

DryRun dry_run(RunConfig config, const DatasetPointer& training, std::vector<EvaluationSet> evaluation, DType dtype) {
  config.data.shared.batch_size /= std::exchange(config.train.accumulate, 1);
  if (training->classes() > most_classes) log_info("Trying the model on the first {} classes", most_classes);
  for (EvaluationSet& set : evaluation) set.samples = stand_in_for(set.samples, training);
  const TaskContext context{config, std::make_shared<StandIn>(training), std::move(evaluation), {.dtype = dtype}};

  const int64_t before = memory_stats(Device::cpu()).in_use;
  Learner learner(context);
  const int64_t held = memory_stats(Device::cpu()).in_use - before;
  load_first_weights(learner.module(), context);

  DryRun result{.model = learner.module().describe()};
  const auto has_class_rows = [&](const Tensor& shard) { return shard.size(0) == context.training->classes(); };
  int64_t row_bytes = 0;
  for (const auto& [name, tensor] : learner.state().shard) row_bytes += has_class_rows(tensor) ? tensor.nbytes() : 0;
  for (const nn::Parameter& parameter : learner.module().parameters()) {
    const bool per_class = parameter.options().sharded && has_class_rows(parameter.master());
    (per_class ? result.class_parameters : result.parameters) += parameter.master().numel();
    if (per_class && parameter.compute_copy().defined()) row_bytes += parameter.compute_copy().nbytes();
  }
  const auto for_all_classes = [&](int64_t amount) {
    return amount > 0 ? amount / context.training->classes() * training->classes() : 0;
  };
  result.class_parameters = for_all_classes(result.class_parameters);

  learner.begin_step(0, 1);
  const int64_t with_two = peak_of_step(learner, context.training, 2);
  const int64_t per_sample = std::max<int64_t>(peak_of_step(learner, context.training, 4) - with_two, 0) / 2;
  result.memory = {held - row_bytes, for_all_classes(row_bytes), per_sample * config.data.shared.batch_size};
  return result;
}

}  // namespace tessera
