#include <tessera/core/allocator.h>
#include <tessera/core/external_allocator.h>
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

/// Hands out one block, and claims to have a great deal more.
struct OneBlock : ExternalAllocator {
  std::shared_ptr<void> allocate(Device /*device*/, int64_t bytes) override {
    asked = bytes;
    return block;
  }
  int64_t cached_bytes(Device /*device*/) override { return int64_t{1} << 50; }

  std::shared_ptr<void> block;
  int64_t asked = 0;
};

TEST_P(Memory, AnExternalAllocatorServesItsScope) {
  OneBlock host;
  host.block = allocate(device(), 1024);
  const int64_t in_use = memory_stats(device()).in_use;
  Tensor inside;
  {
    const AllocatorGuard guard(host);
    inside = empty({100}, {.device = device()});
    EXPECT_GE(available_memory(device()), int64_t{1} << 50);
  }
  EXPECT_EQ(inside.raw(), host.block.get());
  EXPECT_EQ(host.asked, 400);
  EXPECT_EQ(memory_stats(device()).in_use, in_use);
  EXPECT_NE(empty({100}, {.device = device()}).raw(), host.block.get());
  EXPECT_LT(available_memory(device()), int64_t{1} << 50);
  inside = {};
  EXPECT_EQ(host.block.use_count(), 1);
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
