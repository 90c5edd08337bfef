#include <cmath>
#include <future>

#include <tessera/core/graph.h>
#include <tessera/distributed/job.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

class Collectives : public OnEachDevice {
 protected:
  Tensor here(const std::vector<double>& values) const { return doubles(values).to(device()); }

  const Group world = Group::world();
  const double ranks = world.size();
  const double rank = world.rank();
  const double triangle = ranks * (ranks + 1) / 2;  // the sum of rank + 1
};

INSTANTIATE_TEST_SUITE_P(On, Collectives, ::testing::Values(Device::cpu(), Device::cuda()),
                         [](const auto& run) { return run.param.is_cuda() ? "cuda" : "cpu"; });

TEST_P(Collectives, AllReduceInEveryTypeAndOperation) {
  for (const DType dtype :
       {DType::float32, DType::float64, DType::bfloat16, DType::int32, DType::int64, DType::uint8}) {
    const Tensor x = here({rank + 1, 1}).to(dtype);
    EXPECT_TRUE(same(world.all_reduce(x), doubles({triangle, ranks})));
    EXPECT_TRUE(same(world.all_reduce(minimum(x, 2), ReduceOp::prod), doubles({std::pow(2, ranks - 1), 1})));
    EXPECT_TRUE(same(world.all_reduce(x, ReduceOp::min), doubles({1, 1})));
    EXPECT_EQ(world.all_reduce(x, ReduceOp::max, x).raw(), x.raw());
    EXPECT_TRUE(same(x, doubles({ranks, 1})));
  }
  EXPECT_TRUE(same(world.all_reduce(here({rank, 1}) == 0, ReduceOp::max), doubles({1, 0})));
  EXPECT_EQ(world.all_reduce(here({})).numel(), 0);
}

TEST_P(Collectives, AllReduceIntoAViewThatOverlapsItsInput) {
  const Tensor counts = arange(50'001, device());
  const Tensor expected = slice(counts, 0, 0, -1) * ranks;
  EXPECT_TRUE(same(world.all_reduce(slice(counts, 0, 0, -1), ReduceOp::sum, slice(counts, 0, 1, 50'001)), expected));
}

TEST_P(Collectives, RowsMoveInRankOrder) {
  const Tensor counts = arange(6 * world.size(), device());
  const Tensor rows = reshape(counts, {-1, 3});
  const Tensor own = slice(rows, 0, 2 * world.rank(), 2 * world.rank() + 2);
  EXPECT_TRUE(same(world.all_gather(transpose(transpose(own).contiguous())), rows));
  EXPECT_TRUE(same(world.reduce_scatter(rows * (rank + 1)), own * triangle));
  EXPECT_TRUE(same(world.broadcast(own, world.size() - 1), slice(rows, 0, -2, rows.size(0))));
  EXPECT_EQ(world.all_gather_text(std::string(world.rank(), 'a')).back(), std::string(world.size() - 1, 'a'));
}

TEST_P(Collectives, GradientsAreThoseOfTheRanksSum) {
  const auto gradient = [&](const auto& collective) {
    const Tensor x = ones({world.size()}, {DType::float64, device()}).set_requires_grad();
    const Tensor y = collective(x);
    sum(y * (rank + 1) * (arange(y.numel(), device()).to(DType::float64) + 1)).backward();
    return x.grad();
  };
  const Tensor place = arange(world.size()).to(DType::float64) + 1;
  EXPECT_TRUE(same(gradient([&](const Tensor& x) { return world.all_reduce(x); }), triangle * place));
  EXPECT_TRUE(same(gradient([&](const Tensor& x) { return world.start_broadcast(x).wait(); }),
                   (rank == 0 ? triangle : 0) * place));
  EXPECT_TRUE(same(gradient([&](const Tensor& x) { return world.all_gather(x); }), triangle * (place + rank * ranks)));
  EXPECT_TRUE(same(gradient([&](const Tensor& x) { return world.reduce_scatter(x); }), place));
  EXPECT_TRUE(
      throws([&] { gradient([&](const Tensor& x) { return world.all_reduce(x, ReduceOp::max); }); }, "only a sum"));
}

TEST_P(Collectives, SeveralGroupsWorkAtOnce) {
  const Group twin = world.duplicate();
  const Group half = world.split(world.rank() % 2, -world.rank());
  EXPECT_EQ(half.size(), (world.size() + 1 - world.rank() % 2) / 2);
  EXPECT_EQ(half.rank(), half.size() - 1 - world.rank() / 2);
  EXPECT_EQ(world.split_by_host().size(), world.size());

  const Tensor x = here({rank + 1});
  for (int round = 0; round < 2; ++round) {  // the first also starts NCCL, which waits for the device
    Transfer first = twin.start_all_reduce(x);
    Transfer second = half.start_all_gather(x);
    EXPECT_EQ(first.wait().item(), triangle);
    EXPECT_EQ(second.wait().to_vector<double>().back(), world.rank() % 2 + 1);
  }
}

TEST_P(Collectives, BothStreamsKeepTheirOrderInAGraph) {
  const Tensor input = zeros({world.size(), 100'000}, {DType::float64, device()});
  const Tensor result = zeros({1, 100'000}, input.options());
  Graph graph(device(), [&] {
    const Tensor total = input * (rank + 1);
    world.sync_compute_stream(device());
    const Transfer in_place = world.start_all_reduce(total, ReduceOp::sum, total);
    world.sync_comm_stream(device());
    result.copy_from(world.all_reduce(world.start_reduce_scatter(total + 1).wait(), ReduceOp::max));
  });
  for (int run = 0; run < 5; ++run) {
    input.fill(run);
    graph.run();
    EXPECT_TRUE(same(result, full(result.shape(), (run * triangle + 1) * ranks)));
  }
}

TEST_P(Collectives, MisuseIsAnErrorOnEveryRank) {
  EXPECT_TRUE(throws([&] { world.broadcast(here({1}), world.size()); }, "there is no rank"));
  if (world.size() == 1) return;
  EXPECT_TRUE(
      throws([&] { world.reduce_scatter(here({1})); }, text("1 rows do not divide among {} ranks", world.size())));
  EXPECT_TRUE(throws([&] { world.all_gather(zeros({world.rank() + 1}, {.device = device()})); },
                     "but rank 1 at all_gather of float32[2]"));
  EXPECT_EQ(world.all_reduce(here({1})).item(), ranks);
}

TEST_P(Collectives, AnAbsentRankIsATimeOutThatNamesTheCall) {
  if (world.size() == 1) GTEST_SKIP() << "needs several ranks";
  const Group impatient = world.duplicate();
  impatient.set_timeout(0.2);
  if (world.rank() == 0) {
    EXPECT_TRUE(throws([&] { impatient.all_reduce(here({1, 2})); }, "all_reduce (sum) of float64[2] on"));
    EXPECT_TRUE(throws([&] { impatient.barrier(); }, "an earlier collective of its group timed out"));
  }
  world.barrier();
  if (world.rank() == 0) return;
  impatient.set_timeout(60);  // answers the call that was left open, so that MPI can shut down
  EXPECT_TRUE(throws([&] { impatient.barrier(); }, "the ranks disagree"));
}

TEST(Job, ARankThatSkipsAReplayIsReportedByName) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Group world = Group::world();
  if (world.size() == 1) GTEST_SKIP() << "needs several ranks";
  EXPECT_NE(choose_gpu(world).crowding.empty(), world.size() > cuda_support().devices);

  const Tensor x = ones({3}, {.device = Device::cuda()});
  Graph graph(x.device(), [&] { world.all_gather(x); });
  for (int run = 0; run < 3; ++run) graph.run();
  synchronize(x.device());

  const auto reported = std::make_shared<std::promise<std::string>>();
  const double usual = world.timeout();
  set_stall_handler([reported, first = true](const std::string& message) mutable {
    if (std::exchange(first, false)) reported->set_value(message);
  });
  if (world.rank() == 0) {
    world.set_timeout(1);
    graph.run();
    auto message = reported->get_future();
    EXPECT_TRUE(message.wait_for(std::chrono::seconds(30)) == std::future_status::ready &&
                message.get().starts_with("all_gather of float32[3] on a GPU timed out after 1 s"));
    world.set_timeout(usual);
  }
  world.barrier();
  if (world.rank() != 0) graph.run();
  synchronize(x.device());
}

}  // namespace
}  // namespace tessera::test
