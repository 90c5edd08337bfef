// What a run has to say about its input.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/train/data/options.h>
#include <tessera/train/recipe/task.h>

namespace tessera {

/// Warns once if the device spends much of its time waiting for batches.
class WaitWatch {
 public:
  /// `type` is that of the training set.
  explicit WaitWatch(DataOptions data, std::string type = "folder") : data_(std::move(data)), type_(std::move(type)) {}

  /// The last `seconds` of training, of which `share` went into waiting.
  void note(double seconds, double share);

 private:
  std::string remedies() const;

  DataOptions data_;
  std::string type_;
  double seconds_ = 0;
  double waited_ = 0;
  bool warned_ = false;
};

/// Warns of how many samples of `dataset` the ranks have skipped, if any. All ranks call it.
void report_skipped(const Dataset& dataset, const Group& group);

/// Warns of each of the context's sets in which samples were skipped.
void report_skipped_samples(const TaskContext& context);

}  // namespace tessera
