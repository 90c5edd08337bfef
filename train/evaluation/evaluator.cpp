#include <algorithm>
#include <cmath>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/data/sets/pairs/pair_set.h>
#include <tessera/train/evaluation/evaluator.h>
#include <tessera/train/evaluation/features.h>
#include <tessera/train/evaluation/retrieval_metrics.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/metrics/matches.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

std::string top_name(int64_t k) { return text("top{}", k); }

/// "tar_at_far_1e-3", or "tar_at_far_2.5e-2".
std::string tar_name(double far) {
  const std::string scientific = text("{:e}", far);
  const size_t mark = scientific.find('e');
  return text("tar_at_far_{:g}e{}", std::stod(scientific.substr(0, mark)), std::stoi(scientific.substr(mark + 1)));
}

void require_known(std::string metric, const config::Place& place) {
  if (RetrievalOptions any; add_retrieval_metric(any, metric)) return;
  config::Node node = config::Node::scalar(metric);
  node.place = place;
  config::read_scalar(node, {.choices = {"top1", "top5", "recall_at_1", "map", "map_at_r", "verification"}}, metric);
}

std::span<const ImagePair> pairs_of(const EvaluationSet& set) {
  const auto* pairs = dynamic_cast<const PairSet*>(set.samples.get());
  return pairs != nullptr ? pairs->pairs() : std::span<const ImagePair>{};
}

bool has_pairs(const EvaluationSet& set) { return !pairs_of(set).empty(); }
bool shares_metrics(const EvaluationSet& set) { return set.metrics_place.key == "eval.metrics"; }

/// Those of the set's metrics that are for its kind. `eval.metrics` may hold others, for other sets.
std::vector<std::string> fitting_metrics(const EvaluationSet& set, std::span<const EvaluationSet> all_sets) {
  std::vector<std::string> metrics;
  for (const std::string& metric : set.metrics) {
    require_known(metric, set.metrics_place);
    if ((metric == "verification") == has_pairs(set)) {
      metrics.push_back(metric);
    } else {
      set.metrics_place.require(shares_metrics(set) && std::ranges::any_of(all_sets, has_pairs),
                                "{} needs a set {}, which {} is not", metric,
                                has_pairs(set) ? "with classes" : "of the type pairs", set.place.key);
    }
  }
  return metrics;
}

OriginOf origins_in(const Dataset& set) { return std::bind_front(&Dataset::origin, &set); }

LabelledEmbeddings labels_and_cameras(const Dataset& set) {
  std::vector<int64_t> labels(set.size());
  parallel_for(set.size(), 4096, [&](int64_t begin, int64_t end) {
    for (int64_t sample = begin; sample < end; ++sample) labels[sample] = set.label(sample);
  });
  return {.labels = from_values(labels), .cameras = camera_numbers(set.size(), origins_in(set))};
}

/// `files` keeps what the disk was asked, for the next evaluation.
LabelledEmbeddings with_origins(const LabelledEmbeddings& outputs, const Dataset& set, Tensor& files) {
  if (!files.defined()) files = file_numbers(set.size(), origins_in(set));
  return {outputs.embeddings, outputs.labels, camera_numbers(set.size(), origins_in(set)), files};
}

}  // namespace

Evaluator::Evaluator(EvaluationSet set, std::span<const EvaluationSet> all_sets, DatasetPointer training,
                     EvaluationOptions options, Group group)
    : set_(std::move(set)),
      options_(std::move(options)),
      training_(std::move(training)),
      group_(std::move(group)),
      pairs_(pairs_of(set_)) {
  std::vector<std::string> metrics = fitting_metrics(set_, all_sets);
  if (pairs_.empty()) {
    const DatasetPointer own_classes = std::exchange(set_.samples, with_classes_of(training_, set_.samples));
    const bool all_seen = set_.samples->classes() <= training_->classes();
    if (metrics.empty()) metrics = {all_seen && !set_.gallery ? top_name(1) : recall_name(1)};
    for (const std::string& metric : metrics) choose(metric);
    if (!needs_head()) set_.samples = own_classes;  // far fewer names for the gallery to be matched with
  }
  set_.place.require(!set_.gallery || retrieves(), "has a gallery, but neither recall_at_K nor map is measured on it");
  if (set_.gallery) set_.gallery = with_classes_of(set_.samples, set_.gallery);
  if (retrieves()) require_a_match();
}

void Evaluator::choose(const std::string& metric) {
  if (add_retrieval_metric(retrieval_, metric)) return;
  require_seen_classes(metric);
  tops_.push_back(metric == top_name(1) ? 1 : 5);
}

void Evaluator::require_seen_classes(const std::string& metric) const {
  if (set_.samples->classes() <= training_->classes()) return;
  const std::string key = text("{}.metrics", set_.name.empty() && shares_metrics(set_) ? "eval" : set_.place.key);
  const bool has_recall = std::ranges::count(set_.metrics, recall_name(1)) > 0;
  set_.metrics_place.fail("{} needs the training set's classes, but {}. {}.", metric,
                          training_->classes() == 0 ? "outside weights have none"
                                                    : text("{} also has '{}'", set_.place.key,
                                                           set_.samples->class_name(training_->classes())),
                          has_recall ? text("Leave it out of {}", key) : text("Use {}=recall_at_1", key));
}

void Evaluator::require_a_match() const {
  const LabelledEmbeddings queries = labels_and_cameras(*set_.samples);
  const LabelledEmbeddings gallery = set_.gallery ? labels_and_cameras(*set_.gallery) : queries;
  set_.place.require(queries.cameras.defined() == gallery.cameras.defined(),
                     "only {} has cameras. Set {}{}.camera too, or neither.",
                     queries.cameras.defined() ? "the set itself" : "its gallery", set_.place.key,
                     queries.cameras.defined() ? ".gallery" : "");
  const std::string remedy = text(" among those held out. Raise {0}.split, or set {0}.split_by=class.", set_.place.key);
  set_.place.require(!Matches(queries, set_.gallery ? &gallery : nullptr).answerable().empty(),
                     "retrieval needs {}{}, but there is none{}",
                     set_.gallery ? "a class whose name the gallery has too" : "a class with two samples",
                     queries.cameras.defined() ? ", from different cameras" : "",
                     set_.is_split && !set_.gallery ? remedy : "");
}

std::vector<std::string> Evaluator::figures() const {
  if (!pairs_.empty()) {
    std::vector<std::string> names{"accuracy", "accuracy_std", "auc", "threshold"};
    std::ranges::transform(options_.fars, std::back_inserter(names), tar_name);
    return names;
  }
  std::vector<std::string> names;
  std::ranges::transform(tops_, std::back_inserter(names), top_name);
  std::ranges::move(retrieval_figures(retrieval_), std::back_inserter(names));
  return names;
}

Metrics Evaluator::measure(nn::Layer& network, const nn::DistributedClassifier* head) {
  const Outputs outputs = run(set_.samples, set_.place.key, network, needs_head() ? head : nullptr);
  Metrics metrics;
  roc_.clear();
  mistakes_ = {};
  if (is_finite(outputs)) {
    if (!pairs_.empty()) metrics = verify(outputs);
    if (retrieves()) metrics = retrieve(outputs, network);
    for (const int64_t k : tops_) metrics[top_name(k)] = top_k_accuracy(outputs.guesses, outputs.labels, k);
    if (needs_head() && !retrieves() && finds_mistakes())
      mistakes_ = mistakes_of_guesses(outputs.guesses, outputs.labels);
  }
  mistakes_.queries = set_.samples;
  mistakes_.gallery = set_.gallery ? set_.gallery : set_.samples;
  for (const std::string& name : figures()) metrics.emplace(name, NAN);  // those that could not be measured
  return metrics;
}

Evaluator::Outputs Evaluator::run(const DatasetPointer& samples, const std::string& key, nn::Layer& network,
                                  const nn::DistributedClassifier* head) const {
  const int64_t total = samples->size();
  Loader loader(samples, evaluation_loading(*samples, options_, network.compute_options().device, group_));
  ProgressLog progress("Embedding " + key);
  const std::string advice = text("{} has too many samples, {}, for their embeddings to be kept.", key, total);
  Outputs outputs;
  for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
    const int64_t count = run_collectively(group_, [&] { return loader.next(); }).size();
    const auto keep = [&](Tensor& all, const Tensor& rows) {
      Shape shape = rows.shape();
      shape[0] = total;
      if (!all.defined()) all = with_memory_advice(advice, [&] { return zeros(shape, rows.options()); });
      slice(all, 0, loader.position(), loader.position() + count).copy_from(slice(rows, 0, 0, count));
    };
    // A short share runs with the stale rows behind it: the head needs equally many from each rank, and a new shape
    // would need new convolution plans.
    const Tensor features = wide_features_of(network, loader.batch().inputs, options_.data, options_.flip);
    keep(outputs.labels, loader.batch().labels);
    keep(outputs.faults, sum(!isfinite(features), {1}));
    if (head != nullptr) {
      keep(outputs.guesses,
           head->predict(features, std::min(std::ranges::max(tops_), head->options().classes)).indices);
    }
    if (retrieves() || !pairs_.empty()) keep(outputs.embeddings, features);
    progress(loader.position() + count, total);
  }
  // Each row was filled by one rank, and is 0 on the others.
  for (const Tensor& all : {outputs.labels, outputs.guesses, outputs.embeddings, outputs.faults}) {
    if (all.defined()) group_.all_reduce(all, ReduceOp::sum, all);
  }
  return outputs;
}

/// A NaN loses no comparison, so it would pass for a perfect score.
bool Evaluator::is_finite(const Outputs& outputs) const {
  if (sum(outputs.faults).item<int64_t>() == 0) return true;
  log_warning("{} cannot be judged: some embeddings are not finite", set_.place.key);
  return false;
}

Metrics Evaluator::retrieve(const Outputs& outputs, nn::Layer& network) {
  const LabelledEmbeddings queries = with_origins(outputs, *set_.samples, files_of_samples_);
  LabelledEmbeddings gallery;
  if (set_.gallery) {
    const Outputs of_gallery = run(set_.gallery, set_.place.key + ".gallery", network, nullptr);
    if (!is_finite(of_gallery)) return {};
    gallery = with_origins(of_gallery, *set_.gallery, files_of_gallery_);
  }
  RetrievalOptions options = retrieval_;
  options.group = group_;
  options.progress = ProgressLog("Searching " + set_.place.key);
  const Retrieval found =
      set_.gallery ? measure_retrieval(queries, gallery, options) : measure_retrieval(queries, options);
  if (finds_mistakes()) mistakes_ = mistakes_of_retrieval(found, queries, set_.gallery ? &gallery : nullptr);
  return retrieval_metrics(found, options);
}

Metrics Evaluator::verify(const Outputs& outputs) {
  const std::vector<ScoredPair> scored = score_pairs(outputs.embeddings, pairs_);
  const FoldAccuracy accuracy = fold_accuracy(scored);
  roc_ = roc_curve(scored);
  Metrics metrics{{"accuracy", accuracy.mean},
                  {"accuracy_std", accuracy.deviation},
                  {"auc", area_under(roc_)},
                  {"threshold", accuracy.threshold}};
  for (const double far : options_.fars) metrics[tar_name(far)] = tar_at_far(roc_, far);
  return metrics;
}

}  // namespace tessera
