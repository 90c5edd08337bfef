#pragma once

#include <tessera/distributed/group.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/run_config.h>

namespace tessera {

/// For a `Loader` that gives the ranks of `group` all of `samples` once, in order, in batches of `eval.batch_size`.
LoaderOptions evaluation_loading(const Dataset& samples, const RunConfig& config, Device device, const Group& group);

}  // namespace tessera
