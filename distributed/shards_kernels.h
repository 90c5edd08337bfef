#pragma once

#include <tessera/core/kernel/fault.h>

namespace tessera::kernel {

struct ShardIndex {
  int64_t* rows;
  const int64_t* labels;
  int64_t first;
  int64_t count;
  int64_t ignore;
  RangeCheck in_range;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t label = labels[index];
    rows[index] =
        label != ignore && in_range(label) && first <= label && label < first + count ? label - first : ignore;
  }
};

}  // namespace tessera::kernel
