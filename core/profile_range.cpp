#include <tessera/core/profile_range.h>

#if TESSERA_WITH_CUDA && __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
static void nvtxRangePushA(const char*) {}  // NOLINT(readability-identifier-naming)
static void nvtxRangePop() {}               // NOLINT(readability-identifier-naming)
#endif

namespace tessera {

ProfileRange::ProfileRange(const char* name) { nvtxRangePushA(name); }
ProfileRange::~ProfileRange() { nvtxRangePop(); }

}  // namespace tessera
