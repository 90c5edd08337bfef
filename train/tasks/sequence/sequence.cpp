#include <tessera/distributed/collectively.h>
#include <tessera/nn/router.h>
#include <tessera/ops/ops.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/sequences/lookup.h>
#include <tessera/train/data/sets/sequences/text.h>
#include <tessera/train/data/sets/sequences/tokens.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/tasks/sequence/sequence.h>

namespace tessera {
namespace {

struct RouterKeys : nn::RouterNetworkOptions {
  config::Place heads_place;
};

void describe(config::Section& section, RouterKeys& options) {
  nn::RouterOptions& layer = options.layer;
  section.key("layers", options.layers, "How often the one layer is applied.").at_least(1).at_most(10'000);
  section.key("width", layer.width, "The size of each token's state.").at_least(1).at_most(1 << 16);
  section.key("hidden", layer.hidden, "The hidden layer of the update.").at_least(1).at_most(1 << 16);
  section.key("heads", layer.heads, "Attention heads, which share the width.").at_least(1).locate(options.heads_place);
  section.key("dropout", layer.dropout, "After the attention, and in both hidden layers.").at_least(0).below(1);
  section.key("key_dropout", layer.key_dropout, "On the attention's keys.").at_least(0).below(1);
  section.key("gate_drop", layer.gate_drop, "The chance that a token's gate is shut in a layer.").at_least(0).below(1);
  section.key("normalize", layer.normalize, "Makes each query's attention weights sum to 1.");
  section.check([&options, &layer] {
    options.heads_place.require(layer.width % layer.heads == 0, "is {}, which does not divide model.width, {}",
                                layer.heads, layer.width);
  });
}

Model make_router(const RouterKeys& keys, const ModelContext& context) {
  context.place.require(context.vocabulary > 0, "router reads tokens, so it needs task: sequence");
  nn::RouterNetworkOptions options = keys;
  options.vocabulary = context.vocabulary;
  return {
      .network = std::make_shared<nn::RouterNetwork>(options), .features = options.layer.width, .reads_tokens = true};
}

void require_tokens(const Dataset& set, const config::Place& place) {
  place.require(!set.vocabulary().empty(),
                "the sequence task needs tokens, but '{}' has none. Use the type text or lookup.", set.source());
}

Model make_model(const TaskContext& context) {
  const RunConfig& config = context.config;
  require_tokens(*context.training, config.data.train.place);
  Model model = config.model({.input = context.training->layout(),
                              .place = config.model.place,
                              .group = context.group,
                              .vocabulary = std::ssize(context.training->vocabulary())});
  config.model.place.require(model.reads_tokens, "{} does not read tokens. Use model: router.", config.model.type);
  return model;
}

/// The task has no keys of its own.
struct SequenceOptions {};
void describe(config::Section&, SequenceOptions&) {}

class SequenceTask : public Task, nn::Module {
 public:
  explicit SequenceTask(const TaskContext& context) : SequenceTask(context, make_model(context)) {}

  nn::Module& module() override { return *this; }
  std::string describe() const override { return config_.model.type; }

  Tensor loss(const Batch& batch, Meters& meters) override { return cross_entropy(score(batch, meters), batch.labels); }

  Metrics evaluate(size_t set) override {
    Loader loader(evaluation_[set], evaluation_loading(*evaluation_[set], config_.evaluation_options(),
                                                       compute_options().device, group_));
    Meters meters;
    for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
      score(run_collectively(group_, [&] { return loader.next(); }), meters);
    }
    return meters.take(group_);
  }

 private:
  SequenceTask(const TaskContext& context, const Model& model)
      : config_(context.config),
        group_(context.group),
        network_(add_module("model", model.network)),
        head_(add_module("head", std::make_shared<nn::Linear>(model.features, context.training->classes(),
                                                              nn::LinearOptions{.copy = nn::ComputeCopy::none}))) {
    for (const EvaluationSet& set : context.evaluation) require_tokens(*set.samples, set.place);
    for (const DatasetPointer& samples : sets_for_top1(context, {"top1"})) {
      evaluation_.push_back(with_tokens_of(context.training, samples));
    }
    to(context.compute);
  }

  Tensor score(const Batch& batch, Meters& meters) {
    Tensor logits = head_(network_(batch.inputs).to(wide(compute_options().dtype)));
    meters.add("top1", count_correct(logits, batch.labels), sum(batch.labels >= 0));
    return logits;
  }

  const RunConfig& config_;
  Group group_;
  nn::Layer& network_;
  nn::Linear& head_;
  std::vector<DatasetPointer> evaluation_;
};

}  // namespace

void add_sequence_types(Registry& registry) {
  registry.tasks.add<SequenceOptions>(
      "sequence", "Trains `model` and a linear layer to classify sequences of tokens. It does not read `head`.",
      [](const SequenceOptions&, const TaskContext& context) { return std::make_unique<SequenceTask>(context); });
  registry.models.add<RouterKeys>("router", "The Neural Data Router, for the task `sequence`.", make_router);
  registry.datasets.add<LookupOptions>("lookup", "Sequences: a symbol, and a chain of tables to look it up in.",
                                       open_lookup);
  registry.datasets.add<TextDatasetOptions>("text", "Sequences from a text file.", open_text);
}

}  // namespace tessera
