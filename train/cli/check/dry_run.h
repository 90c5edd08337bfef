#pragma once

#include <tessera/train/recipe/run_config.h>

namespace tessera {

/// What a run needs on one device, in bytes, apart from the workspaces of the head and of cuDNN.
struct MemoryEstimate {
  int64_t network = 0;     ///< Its weights, their gradients and the optimiser's state.
  int64_t class_rows = 0;  ///< The same for the classifier, which ranks divide among them.
  int64_t pass = 0;        ///< What the samples of one pass leave for its gradient.

  int64_t total() const { return network + class_rows + pass; }
};

struct DryRun {
  std::string model;
  int64_t parameters = 0;  ///< Without the class rows.
  int64_t class_parameters = 0;
  MemoryEstimate memory;
};

/// Builds the config's task on the CPU to compute in `dtype`, and trains it on a few blank samples. So whatever the
/// task, the model or the optimiser would refuse is thrown now. Of very many classes only some are given rows.
DryRun dry_run(RunConfig config, const DatasetPointer& training, std::vector<EvaluationSet> evaluation, DType dtype);

}  // namespace tessera
