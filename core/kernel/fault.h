#pragma once

#include <cstdint>

#include <tessera/core/bfloat16.h>
#include <tessera/core/device.h>

namespace tessera::kernel {

/// Where a kernel reports a bad index, since it cannot throw. It lies in host memory.
struct Fault {
  const char* pattern = nullptr;  ///< Formats `value` and `limit`.
  int64_t value = 0;
  int64_t limit = 0;
};

/// Checks indices inside a kernel.
struct RangeCheck {
  Fault* fault;
  const char* pattern;
  int64_t limit;

  /// Whether `value` lies in [0, limit). If several do not, one of them is reported.
  TESSERA_HOST_DEVICE bool operator()(int64_t value) const {
    if (0 <= value && value < limit) return true;
    *fault = {pattern, value, limit};
    return false;
  }
};

/// `pattern` is a string literal with a {} for the value and one for the limit. On the CPU the error is thrown when
/// the kernel ends; on a GPU, when the host next waits for the device.
RangeCheck range_check(Device device, int64_t limit, const char* pattern);

void throw_faults(Device device);

}  // namespace tessera::kernel
