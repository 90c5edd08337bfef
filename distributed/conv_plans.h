#pragma once

#include <tessera/distributed/group.h>

namespace tessera {

/// Gives every rank the same `conv_plans()`: for each convolution, the engine of the lowest rank that has met it. Hosts
/// that autotune separately choose differently, and a checkpoint has room for one choice. A graph keeps the engines
/// that it was captured with, so call this before the capture.
void agree_on_conv_plans(const Group& group);

}  // namespace tessera
