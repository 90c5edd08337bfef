// The head, and whole steps. A case is written in the words of a config, so that users can time their own.
#include <tessera/core/allocator.h>
#include <tessera/ops/ops.h>
#include <tessera/train/config/load.h>
#include <tessera/train/recipe/head_config.h>
#include <tessera/train/recipe/model.h>
#include <tessera/train/recipe/optimizer_config.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

struct TrainingCase {
  int64_t batch = 0;
  int64_t classes = 0;
  int64_t features = 512;
  int64_t size = 112;
  int64_t channels = 3;
  int64_t accumulate = 1;
  int repeats = 15;
  bool on_gpu = cuda_available();
  ModelConfig model;
  HeadConfig head;
  OptimizerConfig optimizer;
  config::Place batch_place;
  config::Place device_place;

  TensorOptions compute() const { return on_gpu ? TensorOptions{DType::bfloat16, Device::cuda()} : TensorOptions{}; }
  int64_t micro_batch() const { return batch / accumulate; }
};

enum class Scope { head, step };

void describe(config::Section& section, TrainingCase& c, const Scope& scope) {
  static const config::Catalog<ModelMaker> models = builtin_models();
  section.key("batch", c.batch, "The samples of a step.").at_least(1).at_most(1 << 20).locate(c.batch_place);
  section.key("classes", c.classes, "The class count.").at_least(1).at_most(1e10);
  section.key("accumulate", c.accumulate, "The micro-batches of a step.").at_least(1);
  section.key("repeats", c.repeats, "How many steps are timed.").at_least(1).at_most(1e6);
  section.choice("device", c.on_gpu, {{"cuda", true}, {"cpu", false}}, "Where to run.").locate(c.device_place);
  section.key("head", c.head, "As in a config.");
  section.key("optimizer", c.optimizer, "As in a config.");
  if (scope == Scope::head) {
    section.key("features", c.features, "The length of the embedding.").at_least(1).at_most(1 << 16);
  } else {
    section.key("model", c.model, "As in a config.", models);
    section.key("size", c.size, "The images' side.").at_least(1).at_most(1 << 14);
    section.key("channels", c.channels, "The images' channels.").at_least(1).at_most(1 << 10);
  }
  section.check([&c] {
    c.batch_place.require(c.batch % c.accumulate == 0, "is {}, which `accumulate` must divide", c.batch);
    c.device_place.require(!c.on_gpu || cuda_available(), "is cuda, but {}", cuda_support().obstacle);
  });
}

TrainingCase read_case(Scope scope, const Changes& changes) {
  const Changes of_head{"batch=1024", "classes=1000000", "repeats=7"};
  const Changes of_step{"batch=128", "classes=93431", "model.type=iresnet"};
  config::Node keys = config::parse_overrides(scope == Scope::head ? of_head : of_step);
  config::merge(keys,
                config::parse_overrides({{"optimizer={type: sgd, lr: 0.01, momentum: 0.9, weight_decay: 5e-4}"}}));
  config::merge(keys, config::parse_overrides(changes));
  TrainingCase read;
  config::read(keys, read, scope);
  return read;
}

/// A head and its optimiser, under a network if there is one, with the names that a config gives them.
class Trained : public nn::Module {
 public:
  Trained(const TrainingCase& c, const Model& model)
      : case_(c),
        network_(model.network ? &add_module("model", model.network) : nullptr),
        head_(add_module("head", std::make_shared<nn::DistributedClassifier>(classifier_options(model.features)))) {
    to(c.compute());
    optimizer_ = c.optimizer.rule(group_parameters(*this, c.optimizer));
    if (network_ != nullptr) optimizer_->set_clip_norm(5);
  }

  void measure_on(const std::string& name, const Tensor& inputs) {
    const Tensor chance = rand({inputs.size(0)}, {DType::float64, inputs.device()});
    const Tensor labels = (chance * static_cast<double>(case_.classes)).to(DType::int64);
    const auto train = [&] {
      for (int64_t part = 0; part < case_.accumulate; ++part) {
        head_.classify(network_ != nullptr ? network_->forward(inputs) : inputs, labels).loss.backward();
      }
      optimizer_->step();
      optimizer_->zero_grad();
      inputs.zero_grad();
    };
    measure(name, inputs.device(), train, {.repeats = case_.repeats, .samples = network_ != nullptr ? case_.batch : 0});
    // A step that was blocked would skip its update, and look faster than it is.
    require(optimizer_->failed_step().item() == 0, "the benchmark's loss or gradient is not finite");
  }

 private:
  nn::ClassifierOptions classifier_options(int64_t features) const {
    nn::ClassifierOptions options = case_.head.classifier_options();
    options.classes = case_.classes;
    options.features = features;
    options.compute = case_.compute();
    if (const auto& range = case_.head.class_margins) {
      options.class_margins = range->low + (range->high - range->low) * rand({case_.classes});
    }
    return options;
  }

  const TrainingCase& case_;
  nn::Layer* network_;
  nn::DistributedClassifier& head_;
  std::unique_ptr<nn::Optimizer> optimizer_;
};

void measure_step_if_it_fits(std::string_view kind, int64_t classes) {
  const std::string name = text("{} iresnet50 B=128 C={}", kind, classes);
  release_cached_memory(Device::cuda());
  try {
    measure_step(name, {text("classes={}", classes)});
  } catch (const OutOfMemory&) {
    print_line(text(R"({{"case": "{}", "mode": "tessera", "error": "out of memory"}})", name));
  }
}

}  // namespace

void measure_head(const std::string& name, const Changes& changes) {
  const TrainingCase c = read_case(Scope::head, changes);
  const Tensor features = randn({c.micro_batch(), c.features}, {.device = c.compute().device}).set_requires_grad();
  Trained(c, {.features = c.features}).measure_on(name, features);
}

void measure_step(const std::string& name, const Changes& changes) {
  const TrainingCase c = read_case(Scope::step, changes);
  const Model model =
      c.model({.input = {{c.channels, c.size, c.size}}, .batch_size = c.micro_batch(), .place = c.model.place});
  Trained(c, model).measure_on(name, randn({c.micro_batch(), c.channels, c.size, c.size}, c.compute()).channels_last());
}

void head() {
  measure_head("head B=1024 C=250000", {"classes=250000"});
  measure_head("head B=1024 C=2000000", {"classes=2000000"});
  measure_head("head B=128 C=2000000", {"batch=128", "classes=2000000"});
  measure_head("head B=1024 C=2000000 sample_rate=0.1", {"classes=2000000", "head.sample_rate=0.1"});
}

void step() {
  for (const int64_t classes : {10'000, 93'431, 500'000, 2'000'000, 4'000'000, 8'000'000, 14'000'000}) {
    measure_step_if_it_fits("step", classes);
    if (classes != 93'431) continue;
    set_deterministic(false);
    measure_step_if_it_fits("unordered step", classes);
    set_deterministic(true);
  }
}

void cpu() {
  measure_step("cpu fashion B=128",
               {"device=cpu", "repeats=101", "size=28", "channels=1", "classes=10",
                "model={widths: [16, 32, 64], depths: [1, 1, 1], embedding: 64}", "head={margin: 0.3, scale: 16}"});
}

}  // namespace tessera::bench
