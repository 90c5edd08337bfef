#pragma once

#include <cstdint>
#include <functional>

namespace tessera {

/// The cores in this thread's affinity mask.
int usable_cores();

/// How many threads the CPU operators use: at first `OMP_NUM_THREADS`, or else the usable cores.
/// No result depends on it.
int cpu_threads();
void set_cpu_threads(int count);

/// Calls `body(begin, end)` on the consecutive pieces of [0, count), each `grain` long but the last, from several
/// threads. If calls throw, one of their errors is thrown again here.
void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t begin, int64_t end)>& body);

}  // namespace tessera
