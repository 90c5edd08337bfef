#pragma once

#include <functional>

#include <tessera/nn/module.h>
#include <tessera/train/metrics/meters.h>

namespace tessera {

using MetricSink = std::function<void(const Metrics&)>;

/// Gives `sink` the L2 norm of each gradient that `module` has, under `prefix` and the parameter's name, unless metrics
/// are suppressed. A sharded parameter's is taken over `group`, all of whose ranks must call. No gradient is changed,
/// so a factored one is multiplied out into memory of its own.
void log_grad_norms(const nn::Module& module, const MetricSink& sink, const std::string& prefix = "grad_norm/",
                    const Group& group = {});

/// The same into running means on the device, which a graph can replay.
void log_grad_norms(const nn::Module& module, Meters& sink, const std::string& prefix = "grad_norm/",
                    const Group& group = {});

}  // namespace tessera
