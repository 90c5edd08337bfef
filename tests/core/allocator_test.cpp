#include <tessera/core/allocator.h>
#include <tessera/core/stream.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Memory);

TEST_P(Memory, RepeatedSizesComeFromTheCache) {
  const auto work = [&] { return ones({12'345}, {.device = device()}).clone(); };
  work();
  const MemoryStats before = memory_stats(device());
  for (int i = 0; i < 10; ++i) work();
  EXPECT_EQ(memory_stats(device()).system_allocations, before.system_allocations);
  EXPECT_EQ(memory_stats(device()).in_use, before.in_use);
  release_cached_memory(device());
  EXPECT_LT(memory_stats(device()).reserved, before.reserved);
}

TEST_P(Memory, RunningOutSaysHowMuchWasAskedFor) {
  EXPECT_TRUE(throws<OutOfMemory>([&] { allocate(device(), int64_t{1} << 50); }, "asked for 1.00 PiB"));
  EXPECT_EQ(ones({}, {.device = device()}).item(), 1);
}

TEST(Streams, ABlockIsReusedOnlyByItsOwnStream) {
  TESSERA_SKIP_WITHOUT_GPU();
  const void* first = allocate(Device::cuda(), 54'321).get();
  {
    const StreamGuard guard{Stream(Device::cuda())};
    EXPECT_NE(allocate(Device::cuda(), 54'321).get(), first);
  }
  const int64_t before = memory_stats(Device::cuda()).system_allocations;
  allocate(Device::cuda(), 54'321);
  EXPECT_EQ(memory_stats(Device::cuda()).system_allocations, before);
}

}  // namespace
}  // namespace tessera::test
