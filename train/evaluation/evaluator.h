#pragma once

#include <tessera/nn/classifier.h>
#include <tessera/train/evaluation/mistakes.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/logging/metrics.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/metrics/verification.h>

namespace tessera {

/// How an embedding network is judged on one evaluation set: by its head's guesses, by retrieval, or by verification.
class Evaluator {
 public:
  /// Takes the metrics that the config asks for, or else those that suit the set. Throws `InputError` if one cannot be
  /// measured there, so that a run learns of it before it trains. `all_sets` are those that share `eval.metrics`.
  Evaluator(EvaluationSet set, std::span<const EvaluationSet> all_sets, DatasetPointer training,
            EvaluationOptions options, Group group);

  const EvaluationSet& set() const { return set_; }
  bool needs_head() const { return !tops_.empty(); }
  /// The names in what `measure` returns.
  std::vector<std::string> figures() const;

  /// Every rank calls it, and embeds a share of the samples. `head` may be null unless it is needed.
  Metrics measure(nn::Layer& network, const nn::DistributedClassifier* head);
  /// Of the last `measure`; empty but for pairs.
  const std::vector<RocPoint>& roc() const { return roc_; }
  /// Likewise; empty for pairs, outside a training, and on all ranks but the first.
  const Mistakes& mistakes() const { return mistakes_; }

 private:
  /// A row for each sample, on every rank's device. What no metric needs is undefined.
  struct Outputs : LabelledEmbeddings {
    Tensor guesses;
    Tensor faults;  ///< How many of its features are not finite.
  };

  void choose(const std::string& metric);
  void require_seen_classes(const std::string& metric) const;
  void require_a_match() const;
  bool retrieves() const { return !retrieval_.ks.empty() || retrieval_.map || retrieval_.map_at_r; }
  bool finds_mistakes() const { return training_->size() > 0 && group_.rank() == 0; }

  Outputs run(const DatasetPointer& samples, const std::string& key, nn::Layer& network,
              const nn::DistributedClassifier* head) const;
  bool is_finite(const Outputs& outputs) const;
  Metrics retrieve(const Outputs& outputs, nn::Layer& network);
  Metrics verify(const Outputs& outputs);

  EvaluationSet set_;
  EvaluationOptions options_;
  DatasetPointer training_;
  Group group_;
  std::span<const ImagePair> pairs_;
  std::vector<int64_t> tops_;
  RetrievalOptions retrieval_{.ks = {}};
  std::vector<RocPoint> roc_;
  Mistakes mistakes_;
  Tensor files_of_samples_;
  Tensor files_of_gallery_;
};

}  // namespace tessera
