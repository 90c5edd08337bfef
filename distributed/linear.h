#pragma once

#include <tessera/distributed/group.h>

namespace tessera {

/// A linear layer whose `outputs` are shared out over the ranks, as `class_range` says. It takes this rank's samples
/// [b, in], `weight` [rows, in] and optional `bias` [rows], and returns those samples' whole results, [b, outputs].
Tensor distributed_fc(const Tensor& x, const Tensor& weight, const Tensor& bias, int64_t outputs, const Group& group);

}  // namespace tessera
