#include <set>
#include <sstream>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/train/loop/input_watch.h>

namespace tessera {

void WaitWatch::note(double seconds, double share) {
  constexpr double telling_seconds = 2;  // more than a first batch or a hiccup takes
  constexpr double high_share = 0.2;
  seconds_ += seconds;
  waited_ += share * seconds;
  if (warned_ || waited_ < telling_seconds) return;
  warned_ = waited_ >= high_share * seconds_;
  if (warned_) log_warning("Training waits for data {:.0f}% of the time. {}", 100 * waited_ / seconds_, remedies());
  seconds_ = waited_ = 0;
}

std::string WaitWatch::remedies() const {
  const int cores = usable_cores();
  std::string advice = 0 < data_.workers && data_.workers < cores
                           ? text("Raise data.workers, which is {} on {} cores.", data_.workers, cores)
                           : text("Give this process more than its {} cores.", cores);
  if (data_.preload || type_ == "synthetic" || type_ == "idx") return advice;  // no disk is read
  advice += " More data.workers help if the disk is slow. Set data.preload=true if the set fits in memory.";
  if (type_ == "folder" || type_ == "list")
    advice += " Images that are stored near data.size, in RecordIO, load fastest.";
  return advice;
}

void report_skipped(const Dataset& dataset, const Group& group) {
  std::string own;
  for (const std::string& fault : dataset.skipped()) own += fault + '\0';
  std::set<std::string> faults;  // a sample comes to another rank in each epoch
  for (const std::string& list : group.all_gather_text(own)) {
    std::istringstream stream(list);
    for (std::string fault; std::getline(stream, fault, '\0');) faults.insert(fault);
  }
  if (faults.empty()) return;
  log_warning("Skipped {} of the {} samples of {}, which cannot be read. `tessera check` lists them.", faults.size(),
              dataset.size(), dataset.source());
}

void report_skipped_samples(const TaskContext& context) {
  report_skipped(*context.training, context.group);
  for (const EvaluationSet& set : context.evaluation) {
    report_skipped(*set.samples, context.group);
    if (set.gallery) report_skipped(*set.gallery, context.group);
  }
}

}  // namespace tessera
