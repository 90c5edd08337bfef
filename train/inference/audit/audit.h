// What a trained run thinks of its own training set.
#pragma once

#include <tessera/train/inference/saved_run.h>

namespace tessera {

/// What to look for.
struct AuditOptions {
  bool labels = true;
  bool classes = false;     ///< It keeps a vector for each class, and scores every pair of them.
  bool duplicates = false;  ///< Likewise for each sample.
};

struct Audit {
  /// The scores are those of `SavedRun::classify`.
  struct Verdict {
    int64_t sample;
    int32_t label;
    int32_t best_class;
    float label_score;
    float best_score;
    float lead;  ///< Of the label over the best other class. It is negative where the model disagrees.
  };

  /// Two classes or two samples, with the cosine between them.
  struct Pair {
    int64_t first;
    int64_t second;
    float score;
  };

  static constexpr float duplicate_cosine = 0.95F;

  DatasetPointer samples;       ///< Not augmented, and under the run's labels.
  std::vector<Verdict> labels;  ///< For each sample, the smallest lead first.
  /// Each class with the one whose mean embedding is nearest, and each sample with the nearest of another class that
  /// reaches `duplicate_cosine`. A pair comes once, and the closest first.
  std::vector<Pair> classes;
  std::vector<Pair> duplicates;

  /// A sample's file, followed by its place in it, as in "train.rec:4096", if that holds many.
  std::string name_of(int64_t sample) const;
};

/// Goes once through the run's `data.train`, and logs its progress.
Audit audit(const SavedRun& run, const AuditOptions& options = {});

}  // namespace tessera
