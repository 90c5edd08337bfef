#include <tessera/core/copy.h>
#include <tessera/core/graph.h>
#include <tessera/core/random.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Graphs);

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

}  // namespace
}  // namespace tessera::test
