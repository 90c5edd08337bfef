// Drawing the same random numbers a second time. Nothing here reads the device, so a graph can replay it.
#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// A copy of the present state of `device`'s generator.
Tensor generator_snapshot(Device device);

/// Has this thread's draws on the snapshot's device start from it, for a scope. The generator stays where it is.
class ReplayDraws {
 public:
  explicit ReplayDraws(const Tensor& snapshot);
  ~ReplayDraws();
  ReplayDraws(const ReplayDraws&) = delete;
  ReplayDraws& operator=(const ReplayDraws&) = delete;

 private:
  Tensor outer_;
};

}  // namespace tessera
