// What is evaluated, and how.
#pragma once

#include <algorithm>
#include <optional>

#include <tessera/distributed/group.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/data/options.h>

namespace tessera {

/// The section `eval` of a config.
struct EvalConfig {
  std::vector<std::string> metrics;
  config::Place metrics_place;
  config::Interval every;
  std::optional<int64_t> batch_size;
  bool flip = false;
  std::vector<double> fars{1e-2, 1e-3};
  std::string best;
  config::Place best_place;
  bool lowest_is_best = false;
  std::optional<int64_t> patience;
  config::Place patience_place;
  bool at_start = false;
};

/// One set of `data.eval`, opened. It has its own labels, which `with_classes_of` turns into the training set's.
struct EvaluationSet {
  std::string name;  ///< Empty if the config gives a single set, without a name.
  DatasetPointer samples;
  config::Place place;
  std::vector<std::string> metrics;  ///< Its own, or else `eval.metrics`. If there are none, the task chooses.
  config::Place metrics_place;
  DatasetPointer gallery;  ///< What the samples search, for retrieval. If null, each other.
  bool is_split = false;   ///< Whether the samples were held out of the training set.

  /// The name under which a run records this set's `metric`: "top1", or "indoor/top1" for the set "indoor".
  std::string metric_name(const std::string& metric) const { return name.empty() ? metric : name + "/" + metric; }
};

/// How samples go through a network that is being judged.
struct EvaluationOptions {
  DataOptions data;
  int64_t batch_size = 128;  ///< Over all ranks.
  bool flip = false;         ///< Averages the features of each image and its mirror image.
  std::vector<double> fars;  ///< The false accept rates at which verification reports the true accept rate.
};

/// For a `Loader` that gives the ranks of `group` all of `samples` once, in order.
inline LoaderOptions evaluation_loading(const Dataset& samples, const EvaluationOptions& options, Device device,
                                        const Group& group) {
  return {.batch_size = std::min(options.batch_size, samples.size()),
          .device = device,
          .training = false,
          .rank = group.rank(),
          .ranks = group.size(),
          .workers = options.data.workers};
}

}  // namespace tessera
