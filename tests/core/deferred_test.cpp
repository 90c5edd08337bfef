#include <tessera/core/deferred.h>
#include <tessera/core/graph.h>
#include <tessera/core/stream.h>

#include "support/support.h"

namespace tessera::test {
namespace {

struct Count {
  int* runs;

  void operator()() const { ++*runs; }
};

TESSERA_DEVICE_SUITE(Deferring);

TEST_P(Deferring, OutsideAGraphRunsAtOnce) {
  int runs = 0;
  defer(device(), Count{&runs});
  EXPECT_EQ(runs, 1);
  EXPECT_FALSE(take_deferred<Count>(device()));
}

TEST_P(Deferring, EndsWithAnAddressAStreamAnotherLaunchOrTheGraph) {
  const Tensor x = zeros({1}, {.device = device()});
  const std::function<void()> uses[] = {[&] { x.raw(); }, [&] { current_stream(device()).native(); },
                                        [&] { defer(device(), [] {}); }};
  int runs = 0;
  Graph(device(), [&] {
    for (const auto& use : uses) {
      const int before = runs;
      defer(device(), Count{&runs});
      EXPECT_EQ(runs, before);
      use();
      EXPECT_EQ(runs, before + 1);
    }
    defer(device(), Count{&runs});
  }).run();
  EXPECT_EQ(runs, 4);
}

TEST_P(Deferring, EndsWithAFailureToo) {
  int runs = 0;
  Graph graph(device(), [&] {
    defer(device(), Count{&runs});
    fail("it gives up");
  });
  EXPECT_TRUE(throws([&] { graph.run(); }, "it gives up"));
  EXPECT_EQ(runs, 1);
}

TEST_P(Deferring, ALaunchIsTakenOnceAndOnlyAsItsOwnKind) {
  int runs = 0;
  Graph(device(), [&] {
    defer(device(), Count{&runs});
    EXPECT_FALSE(take_deferred<void (*)()>(device()));
    EXPECT_TRUE(take_deferred<Count>(device()));
    EXPECT_FALSE(take_deferred<Count>(device()));
  }).run();
  EXPECT_EQ(runs, 0);
}

TEST(DeferredLaunches, KeepToTheirStream) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Device gpu = Device::cuda();
  Stream used;
  const std::function<void()> launch = [&] { used = current_stream(gpu); };
  Graph(gpu, [&] {
    defer(gpu, launch);
    const StreamGuard guard{Stream(gpu)};
    EXPECT_EQ(find_deferred(gpu), nullptr);
    run_deferred();
  }).run();
  EXPECT_TRUE(used == current_stream(gpu));
}

}  // namespace
}  // namespace tessera::test
