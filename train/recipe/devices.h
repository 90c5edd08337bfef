// Where a run computes, alone or as one rank of a job.
#pragma once

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

/// The device and type that the config's `device` and `precision` come to on a machine with `cuda`.
TensorOptions choose_compute(const RunConfig& config, const CudaSupport& cuda = cuda_support());

/// Readies this process as one of `group`, and returns its device and type: sets the time-out, silences all but rank 0,
/// and deals out the GPUs. Throws `InputError` on every rank if their configs differ, or if GPUs are too few.
TensorOptions join_ranks(const RunConfig& config, const Group& group);

}  // namespace tessera
