#include <algorithm>

#include <tessera/ops/ops.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/metrics/accuracy.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/run_config.h>
#include <tessera/train/tasks/classify.h>

namespace tessera {
namespace {

class Classifier : public nn::Module {
 public:
  Classifier(const Model& model, const TaskContext& context)
      : network(add_module("model", model.network)),
        head(add_module("head", make_head(model, context))),
        type_(context.config.model.type) {
    to(context.compute);
  }

  std::string describe() const override { return type_; }

  nn::Layer& network;
  nn::DistributedClassifier& head;

 private:
  static std::shared_ptr<nn::DistributedClassifier> make_head(const Model& model, const TaskContext& context) {
    context.config.data.train.place.require(context.training->classes() >= context.group.size(),
                                            "has {} classes, but each of the {} ranks needs one. Start fewer ranks.",
                                            context.training->classes(), context.group.size());
    nn::ClassifierOptions options = context.config.head.classifier_options();
    options.classes = context.training->classes();
    options.features = model.features;
    options.seed = context.config.seed;
    options.compute = context.compute;
    return std::make_shared<nn::DistributedClassifier>(std::move(options), context.group);
  }

  std::string type_;
};

/// The set under the training labels, with the metrics that the config asks for, or else the one that suits it.
EvaluationSet prepared(EvaluationSet set, const DatasetPointer& training) {
  set.samples = with_classes_of(training, set.samples);
  const bool all_seen = set.samples->classes() <= training->classes();
  if (set.metrics.empty()) set.metrics = {all_seen ? "top1" : "recall_at_1"};
  for (std::string name : set.metrics) {
    config::Node node = config::Node::scalar(name);
    node.place = set.metrics_place;
    config::read_scalar(node, {.choices = {"top1", "top5", "recall_at_1"}}, name);
    if (all_seen || name == "recall_at_1") continue;
    set.metrics_place.fail("{} needs the training set's classes, but {} also has '{}'. Use {}.metrics=recall_at_1.",
                           name, set.place.key, set.samples->class_name(training->classes()),
                           set.name.empty() && set.metrics_place.key == "eval.metrics" ? "eval" : set.place.key);
  }
  return set;
}

std::vector<EvaluationSet> prepared_sets(const TaskContext& context) {
  std::vector<EvaluationSet> sets = context.evaluation;
  for (EvaluationSet& set : sets) set = prepared(set, context.training);
  return sets;
}

bool wants(const EvaluationSet& set, std::string_view metric) {
  return std::ranges::find(set.metrics, metric) != set.metrics.end();
}

int64_t samples_per_pass(const RunConfig& config) {
  return std::max<int64_t>(config.data.shared.batch_size / config.train.accumulate, 1);
}

Model make_model(const TaskContext& context) {
  const RunConfig& config = context.config;
  const bool trains = context.training->size() > 0;
  return config.model({.input = context.training->layout(),
                       .batch_size = trains ? std::optional(samples_per_pass(config)) : std::nullopt,
                       .place = config.model.place,
                       .group = context.group});
}

class ClassifyTask : public Task {
 public:
  explicit ClassifyTask(const TaskContext& context)
      : config_(context.config),
        compute_(context.compute),
        group_(context.group),
        evaluation_(prepared_sets(context)),
        classifier_(make_model(context), context) {}

  nn::Module& module() override { return classifier_; }

  Tensor loss(const Batch& batch, Meters& meters) override {
    const Classification result = classifier_.head.classify(embed(batch.inputs), batch.labels);
    meters.add("top1", result.correct, result.counted);
    return result.loss;
  }

  bool loss_spans_ranks() const override { return true; }

  Metrics evaluate(size_t index) override {
    const EvaluationSet& set = evaluation_[index];
    const Outputs outputs = run_evaluation_set(set);
    Metrics metrics;
    if (wants(set, "top1")) metrics["top1"] = top_k_accuracy(outputs.guesses, outputs.labels, 1);
    if (wants(set, "top5")) metrics["top5"] = top_k_accuracy(outputs.guesses, outputs.labels, 5);
    if (wants(set, "recall_at_1"))
      metrics["recall_at_1"] = recall_at_1(outputs.embeddings, outputs.labels, {.group = group_});
    return metrics;
  }

 private:
  /// A row for each evaluation sample, on every rank's device. What no metric needs is undefined.
  struct Outputs {
    Tensor labels;
    Tensor guesses;
    Tensor embeddings;
  };

  Tensor embed(const Tensor& inputs) {
    const DataOptions& data = config_.data.shared;
    const bool pixels = inputs.dtype() == DType::uint8;
    return classifier_.network(pixels ? normalize_images(inputs, data.mean, data.std, compute_.dtype)
                                      : inputs.to(compute_.dtype));
  }

  Outputs run_evaluation_set(const EvaluationSet& set) {
    const int64_t samples = set.samples->size();
    const int64_t batch_size = std::min(config_.eval.batch_size.value_or(samples_per_pass(config_)), samples);
    const int64_t guesses = std::min<int64_t>(wants(set, "top5") ? 5 : 1, classifier_.head.options().classes);
    Loader loader(set.samples, {.batch_size = batch_size,
                                .device = compute_.device,
                                .training = false,
                                .rank = group_.rank(),
                                .ranks = group_.size(),
                                .workers = config_.data.shared.workers});
    Outputs outputs;
    for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
      const int64_t count = loader.next().size();
      const auto keep = [&](Tensor& all, const Tensor& rows) {
        Shape shape = rows.shape();
        shape[0] = samples;
        if (!all.defined()) all = zeros(shape, rows.options());
        slice(all, 0, loader.position(), loader.position() + count).copy_from(slice(rows, 0, 0, count));
      };
      // A short share runs with the stale rows behind it: the head needs equally many from each rank, and a new shape
      // would need new convolution plans.
      const Tensor features = embed(loader.batch().inputs);
      keep(outputs.labels, loader.batch().labels);
      if (wants(set, "top1") || wants(set, "top5"))
        keep(outputs.guesses, classifier_.head.predict(features, guesses).indices);
      if (wants(set, "recall_at_1")) keep(outputs.embeddings, features);
    }
    // Each row was filled by one rank, and is 0 on the others.
    for (const Tensor& all : {outputs.labels, outputs.guesses, outputs.embeddings}) {
      if (all.defined()) group_.all_reduce(all, ReduceOp::sum, all);
    }
    return outputs;
  }

  const RunConfig& config_;
  TensorOptions compute_;
  Group group_;
  std::vector<EvaluationSet> evaluation_;
  Classifier classifier_;
};

}  // namespace

std::unique_ptr<Task> make_classify_task(const ClassifyOptions&, const TaskContext& context) {
  return std::make_unique<ClassifyTask>(context);
}

}  // namespace tessera
