#include <tessera/core/autograd.h>
#include <tessera/core/borrow.h>
#include <tessera/core/driver.h>
#include <tessera/core/stream.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Borrowing);

TEST_P(Borrowing, BothSidesSeeEachOthersWrites) {
  const Tensor callers = doubles({1, 2, 3, 4, 5, 6}).to(device());
  const Tensor rows = borrow(callers.data<double>(), {2, 3}, {.device = device()});
  const Tensor column = borrow(callers.data<double>() + 1, {2}, {.device = device(), .strides = {3}});
  EXPECT_TRUE(same(column, doubles({2, 5})));
  column.fill(0);
  EXPECT_TRUE(same(callers, doubles({1, 0, 3, 4, 0, 6})));
  callers.fill(7);
  EXPECT_TRUE(same(rows, full({2, 3}, 7)));
}

TEST(BorrowedMemory, IsReleasedOnceAfterItsLastView) {
  float values[4] = {};
  int releases = 0;
  Tensor view = borrow(values, {4}, {.release = [&] { ++releases; }}).as_strided({2}, {2});
  EXPECT_EQ(releases, 0);
  view = {};
  EXPECT_EQ(releases, 1);
}

TEST(BorrowedMemory, ThatCannotBeUsedIsRefusedAndReleased) {
  alignas(8) char bytes[16] = {};
  int releases = 0;
  const auto refused = [&](void* data, const Strides& strides, const std::string& message) {
    return throws([&] { borrow(data, {2}, DType::float32, {.strides = strides, .release = [&] { ++releases; }}); },
                  message);
  };
  EXPECT_TRUE(refused(nullptr, {}, "is null"));
  EXPECT_TRUE(refused(bytes + 2, {}, "a multiple of 4"));
  EXPECT_TRUE(refused(bytes, {1, 1}, "do not match"));
  EXPECT_TRUE(refused(bytes + 4, {-1}, "cannot be negative"));
  EXPECT_EQ(releases, 4);
  EXPECT_EQ(borrow(std::vector<float>().data(), {0, 3}).numel(), 0);
}

TEST(BorrowedMemory, IsNotWhereGradientsAreSummed) {
  double callers[] = {1, 2};
  const Tensor x = doubles({0, 0}).set_requires_grad();
  const Tensor middle = x.clone();
  const Tensor y = zeros({});
  record({y}, {middle, middle}, {}, [&](Backward& b) {
    b.give(0, borrow(callers, {2}));
    b.give(1, doubles({10, 10}));
  });
  y.backward();
  EXPECT_TRUE(same(x.grad(), doubles({11, 12})));
  EXPECT_TRUE(same(borrow(callers, {2}), doubles({1, 2})));
}

TEST(ACallersStream, NeedsAGpu) {
  EXPECT_TRUE(throws([] { Stream::wrap(Device::cpu(), nullptr); }, "needs a GPU"));
}

TEST(ACallersStream, GetsTheWorkAndStaysTheCallers) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Device gpu = Device::cuda();
  const Driver::Handle callers = driver(gpu).make_stream();
  const Tensor x = ones({1000}, {.device = gpu});
  synchronize(gpu);

  // A capture holds back what is put on its stream, and nothing else.
  const Driver::Handle held_back = driver(gpu).capture(callers.get(), [&] {
    const StreamGuard guard(Stream::wrap(gpu, callers.get()));
    x.fill(7);
  });
  EXPECT_TRUE(same(x, ones({1000})));
  driver(gpu).launch(held_back.get(), callers.get());
  driver(gpu).synchronize_stream(callers.get());
  EXPECT_TRUE(same(x, full({1000}, 7)));
}

TEST(ACallersStream, MayBeTheDefaultOne) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Stream stream = Stream::wrap(Device::cuda(), nullptr);
  const StreamGuard guard(stream);
  const Tensor x = full({1 << 24}, 7, {.device = stream.device()});
  const Event filled = stream.record();
  driver(stream.device()).synchronize_stream(nullptr);
  EXPECT_TRUE(filled.done());
  EXPECT_EQ(x.as_strided({}, {}, x.numel() - 1).item(), 7);
}

}  // namespace
}  // namespace tessera::test
