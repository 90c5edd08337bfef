#include <tessera/core/copy.h>
#include <tessera/core/graph.h>
#include <tessera/core/random.h>
#include <tessera/core/stream.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Graphs);
TESSERA_DEVICE_SUITE(Memory);

TEST_P(Graphs, EachRunDoesTheWorkOnceAndDrawsNewNumbers) {
  const auto total_after_six_runs = [&](bool capture) {
    manual_seed(1);
    Tensor total = zeros({5}, {.device = device()});
    Graph graph(device(), [&] { store({total, true}, rand({5}, total.options())); }, {.capture = capture});
    for (int run = 0; run < 6; ++run) graph.run();
    EXPECT_EQ(graph.captured(), capture && device().is_cuda());
    EXPECT_EQ(generator_key(device()).step, 6);
    return total;
  };
  EXPECT_TRUE(same(total_after_six_runs(true), total_after_six_runs(false)));
}

TEST_P(Graphs, ReadingAValueThrowsAndLeavesTheDeviceUsable) {
  const Tensor x = ones({}, {.device = device()});
  Graph graph(device(), [&] { x.clone().item(); }, {.eager_runs = 0});
  EXPECT_TRUE(throws([&] { graph.run(); }, "reading a tensor's values needs the host"));
  EXPECT_EQ(x.clone().item(), 1);
}

TEST_P(Graphs, ReplaysLeaveOtherTensorsAlone) {
  const TensorOptions options{.device = device()};
  Graph graph(device(), [&] { full({1000}, 7, options); }, {.eager_runs = 0});
  graph.run();
  const Tensor other = zeros({1000}, options);
  graph.run();
  EXPECT_TRUE(same(other, zeros({1000})));
}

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
