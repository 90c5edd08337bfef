#include <algorithm>
#include <cmath>

#include <tessera/core/log.h>
#include <tessera/ops/ops.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/inference/audit/audit.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/recipe/open_sets.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

/// So many of a sample's nearest images are looked through for one of another class.
constexpr int64_t duplicate_depth = 16;

/// For each of the unit `rows` on the host, the nearest row of another group among its `depth` nearest, if that reaches
/// `least`. Rows of the group `no_label` take no part.
std::vector<Audit::Pair> nearest_pairs(const Tensor& rows, const std::vector<int64_t>& groups, int64_t depth,
                                       float least, Device device, ProgressLog progress) {
  constexpr int64_t block = 4096;
  std::vector<Audit::Pair> pairs;
  for (int64_t first = 0; first < rows.size(0); first += block) {
    const TopK top = search(slice(rows, 0, first, first + block).to(device), rows, depth, {Similarity::inner_product});
    const std::vector<float> scores = top.values.to_vector<float>();
    const std::vector<int64_t> found = top.indices.to_vector<int64_t>();
    const int64_t each = top.indices.size(1);
    for (int64_t row = 0; row < top.indices.size(0); ++row) {
      const int64_t own = first + row;
      for (int64_t i = row * each; i < (row + 1) * each && scores[i] >= least && groups[own] != Dataset::no_label;
           ++i) {
        if (groups[found[i]] == groups[own] || groups[found[i]] == Dataset::no_label) continue;
        pairs.push_back({std::min(own, found[i]), std::max(own, found[i]), scores[i]});
        break;
      }
    }
    progress(first + block, rows.size(0));
  }
  const auto ends = [](const Audit::Pair& pair) { return std::pair(pair.first, pair.second); };
  std::ranges::stable_sort(pairs, {}, ends);
  pairs.erase(std::ranges::unique(pairs, {}, ends).begin(), pairs.end());
  std::ranges::stable_sort(pairs, std::greater(), &Audit::Pair::score);
  return pairs;
}

class Auditor {
 public:
  Auditor(const SavedRun& run, const AuditOptions& options) : run_(run), options_(options) {
    require<InputError>(run.classes() > 0, "outside weights have no training set to audit. Name a run folder.");
    const DatasetPointer outline = run.shared_training_outline();
    found_.samples = with_classes_of(outline, open_plain_training_set(run.config()));
    require<InputError>(samples().layout().shape == run.layout().shape,
                        "data.train has samples of the shape {}, but the run was trained on {}",
                        samples().layout().shape, run.layout().shape);
    require<InputError>(samples().classes() <= INT32_MAX, "cannot audit more than {} classes", INT32_MAX);
    if (std::ranges::any_of(run.config().data.eval, [](const auto& set) { return set.split.has_value(); })) {
      log_info("What the run held out is not audited. data.eval=null includes it.");
    }
    const auto vectors = [&](int64_t count, std::vector<int64_t>& groups, const char* advice) {
      groups.assign(count, Dataset::no_label);
      return with_memory_advice(advice, [&] { return zeros({count, run.features()}); });
    };
    if (options.classes) sums_ = vectors(samples().classes(), seen_classes_, "Leave out --classes.");
    if (options.duplicates) embeddings_ = vectors(samples().size(), labels_, "Leave out --duplicates.");
  }

  Audit run() && {
    go_through_the_samples();
    std::ranges::stable_sort(found_.labels, {}, &Audit::Verdict::lead);
    const Device device = run_.compute().device;
    if (options_.classes) {
      found_.classes = nearest_pairs(normalize(sums_), seen_classes_, /*depth=*/2, -INFINITY, device,
                                     ProgressLog("Comparing classes"));
    }
    if (options_.duplicates) {
      found_.duplicates = nearest_pairs(embeddings_, labels_, duplicate_depth, Audit::duplicate_cosine, device,
                                        ProgressLog("Comparing samples"));
    }
    return std::move(found_);
  }

 private:
  const Dataset& samples() const { return *found_.samples; }

  void go_through_the_samples() {
    const EvaluationOptions loading = run_.config().evaluation_options();
    Loader loader(found_.samples, evaluation_loading(samples(), loading, run_.compute().device, {}));
    ProgressLog progress("Auditing");
    for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
      const std::vector<int64_t> labels = loader.next().labels.to_vector<int64_t>();
      // A short batch runs with the stale rows behind it, since a new shape would need new convolution plans.
      const Tensor all = run_.embed(loader.batch().inputs, {.flip = loading.flip, .normalize = false});
      const Tensor features = slice(all, 0, 0, std::ssize(labels));
      require(sum(!isfinite(features)).item() == 0, "the embedding of {}, or of a sample after it, is not finite",
              found_.name_of(loader.position()));
      if (options_.labels) judge(features, labels, loader.position());
      if (options_.classes || options_.duplicates) keep(features, labels, loader.position());
      progress(loader.position() + std::ssize(labels), samples().size());
    }
    const int64_t left_out = samples().size() - std::ssize(found_.labels);
    if (!options_.labels || left_out == 0) return;
    require<InputError>(left_out < samples().size(), "no sample of '{}' has a class that the run was trained on",
                        samples().source());
    log_warning("{} of {} samples are left out: they were skipped, or the run has not learned their class", left_out,
                samples().size());
  }

  void judge(const Tensor& features, const std::vector<int64_t>& labels, int64_t first) {
    const TopK top = run_.classify(features, 2);
    const std::vector<float> scores = top.values.to_vector<float>();
    const std::vector<int64_t> classes = top.indices.to_vector<int64_t>();
    const std::vector<float> own = run_.score_labels(features, labels).to_vector<float>();
    for (int64_t row = 0; row < std::ssize(labels); ++row) {
      if (std::isnan(own[row])) continue;
      const int64_t best = row * top.indices.size(1);
      const int64_t second = best + top.indices.size(1) - 1;
      const bool agrees = classes[best] == labels[row];
      const float score = agrees ? scores[best] : std::min(own[row], scores[best]);  // two products may round apart
      found_.labels.push_back({first + row, static_cast<int32_t>(labels[row]), static_cast<int32_t>(classes[best]),
                               score, scores[best], score - scores[agrees ? second : best]});
    }
  }

  void keep(const Tensor& features, const std::vector<int64_t>& labels, int64_t first) {
    const std::vector<float> units = normalize(features).to_vector<float>();
    const int64_t width = run_.features();
    for (int64_t row = 0; row < std::ssize(labels); ++row) {
      const int64_t label = labels[row];
      if (label == Dataset::no_label) continue;
      const float* unit = &units[row * width];
      if (options_.classes) {
        float* total = sums_.data<float>() + label * width;
        std::transform(unit, unit + width, total, total, std::plus());
        seen_classes_[label] = label;
      }
      if (options_.duplicates) {
        std::copy_n(unit, width, embeddings_.data<float>() + (first + row) * width);
        labels_[first + row] = label;
      }
    }
  }

  const SavedRun& run_;
  AuditOptions options_;
  Audit found_;
  Tensor sums_;                        // of each class's unit embeddings
  std::vector<int64_t> seen_classes_;  // each class itself, if it has a sample
  Tensor embeddings_;
  std::vector<int64_t> labels_;
};

}  // namespace

std::string Audit::name_of(int64_t sample) const {
  const SampleOrigin origin = samples->origin(sample);
  if (origin.file.empty()) return text("{}:{}", samples->source(), sample);
  const bool holds_many = origin.part != 0 || samples->origin(samples->size() - 1).part != 0;
  return holds_many ? text("{}:{}", origin.file, origin.part) : origin.file;
}

Audit audit(const SavedRun& run, const AuditOptions& options) { return Auditor(run, options).run(); }

}  // namespace tessera
