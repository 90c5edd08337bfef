#include <algorithm>
#include <atomic>

#include <tessera/core/threads.h>
#include <tessera/train/evaluation/best.h>
#include <tessera/train/evaluation/evaluator.h>
#include <tessera/train/evaluation/features.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/report/figures.h>
#include <tessera/train/report/mistakes.h>
#include <tessera/train/tasks/classify.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

/// How many samples each class has.
std::vector<int64_t> class_sizes(const Dataset& set) {
  std::vector<int64_t> counts(set.classes());
  parallel_for(set.size(), 4096, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t label = checked_label(set, index, set.label(index));
      if (label != Dataset::no_label) ++std::atomic_ref(counts[label]);
    }
  });
  return counts;
}

/// The class of all the samples, if they have only one. Named classes come from samples, but numbers may go unused.
std::optional<int64_t> only_class(const Dataset& set) {
  if (set.classes() == 1) return 0;
  if (!set.has_numbered_classes()) return std::nullopt;
  try {
    const int64_t first = set.label(0);
    for (int64_t index = set.size() - 1; index > 0; --index) {
      if (set.label(index) != first) return std::nullopt;
    }
    return first != Dataset::no_label ? std::optional(first) : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;  // data.on_error decides about that sample when its turn comes
  }
}

void require_several_classes(const TaskContext& context) {
  const Dataset& training = *context.training;
  context.config.data.train.place.require(training.classes() > 0, "'{}' has no labels, so there is nothing to learn",
                                          training.source());
  if (const std::optional<int64_t> label = context.trains() ? only_class(training) : std::nullopt) {
    context.config.data.train.place.fail(
        "'{}' has only one class, '{}', so there is nothing to tell apart. Each class needs a folder or a label of its "
        "own.",
        training.source(), training.class_name(*label));
  }
}

class Classifier : public nn::Module {
 public:
  Classifier(const Model& model, const TaskContext& context, bool has_head)
      : network(add_module("model", model.network)),
        head(has_head ? &add_module("head", make_head(model, context)) : nullptr),
        type_(context.config.model.type) {
    to(context.compute);
  }

  std::string describe() const override { return type_; }

  nn::Layer& network;
  nn::DistributedClassifier* head;  // null if a saved run is judged without it, which spares its millions of rows

 private:
  static std::shared_ptr<nn::DistributedClassifier> make_head(const Model& model, const TaskContext& context) {
    require_several_classes(context);
    context.config.data.train.place.require(context.training->classes() >= context.group.size(),
                                            "has {} classes, but each of the {} ranks needs one. Start fewer ranks.",
                                            context.training->classes(), context.group.size());
    const HeadConfig& config = context.config.head;
    config.storage_place.require(config.storage != DType::bfloat16 || context.compute.dtype != DType::float64,
                                 "is bfloat16, which needs a precision of bf16 or fp32");
    nn::ClassifierOptions options = config.classifier_options();
    if (config.class_margins) {
      options.class_margins = nn::margins_by_class_size(class_sizes(*context.training), *config.class_margins);
    }
    options.classes = context.training->classes();
    options.features = model.features;
    options.seed = context.config.seed;
    options.compute = context.compute;
    return with_memory_advice(class_rows_advice(options.classes),
                              [&] { return std::make_shared<nn::DistributedClassifier>(options, context.group); });
  }

  std::string type_;
};

std::vector<Evaluator> make_evaluators(const TaskContext& context) {
  std::vector<Evaluator> evaluators;
  std::vector<std::string> figures;
  for (const EvaluationSet& set : context.evaluation) {
    evaluators.emplace_back(set, context.evaluation, context.training, context.config.evaluation_options(),
                            context.group);
    for (const std::string& figure : evaluators.back().figures()) figures.push_back(set.metric_name(figure));
  }
  if (context.trains()) require_best_among(context.config.eval, figures);
  return evaluators;
}

Model make_model(const TaskContext& context) {
  const RunConfig& config = context.config;
  return config.model({.input = context.training->layout(),
                       .batch_size = context.trains() ? std::optional(config.samples_per_pass()) : std::nullopt,
                       .place = config.model.place,
                       .group = context.group});
}

class ClassifyTask : public Task {
 public:
  explicit ClassifyTask(const TaskContext& context)
      : data_(context.config.data.shared),
        head_config_(context.config.head),
        evaluators_(make_evaluators(context)),
        classifier_(make_model(context), context,
                    context.trains() || std::ranges::any_of(evaluators_, &Evaluator::needs_head)) {}

  nn::Module& module() override { return classifier_; }

  void begin_step(int64_t done, int64_t total) override {
    if (head_config_.margin_warmup > 0) classifier_.head->set_margin_share(head_config_.margin_share(done, total));
  }

  Tensor loss(const Batch& batch, Meters& meters) override {
    const Tensor features = features_of(classifier_.network, batch.inputs, data_);
    const Classification result = classifier_.head->classify(features, batch.labels);
    meters.add("top1", result.correct, result.counted);
    return result.loss;
  }

  bool loss_spans_ranks() const override { return true; }

  Metrics evaluate(size_t set) override { return evaluators_[set].measure(classifier_.network, classifier_.head); }

  void draw(Figures& figures) override {
    Plot plot{.title = "ROC", .x = {"False accept rate", /*logarithmic=*/true}, .y = {"True accept rate"}};
    for (const Evaluator& evaluator : evaluators_) {
      report::draw_mistakes(evaluator.mistakes(), evaluator.set().name, figures);
      if (evaluator.roc().empty()) continue;
      Curve& curve = plot.curves.emplace_back(Curve{evaluator.set().name.empty() ? "pairs" : evaluator.set().name});
      for (const auto [far, tar] : evaluator.roc()) {
        curve.x.push_back(far);
        curve.y.push_back(tar);
      }
    }
    if (!plot.curves.empty()) figures.plots.push_back(std::move(plot));
  }

 private:
  const DataOptions& data_;
  const HeadConfig& head_config_;
  std::vector<Evaluator> evaluators_;
  Classifier classifier_;
};

}  // namespace

std::unique_ptr<Task> make_classify_task(const ClassifyOptions&, const TaskContext& context) {
  return std::make_unique<ClassifyTask>(context);
}

}  // namespace tessera
