#pragma once

#include <cstdint>

#include <tessera/core/bfloat16.h>

namespace tessera::kernel {

/// What one lane of a watchdog is doing.
struct LaneState {
  int64_t call;  ///< The running collective's number, or 0.
  int64_t changes;
};

struct MarkLane {
  volatile LaneState* lane;
  int64_t call;

  TESSERA_HOST_DEVICE void operator()(int64_t /*index*/) const {
    lane->changes = lane->changes + 1;
    lane->call = call;
  }
};

}  // namespace tessera::kernel
