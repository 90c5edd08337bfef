#include <cmath>
#include <limits>

#include <tessera/core/copy.h>
#include <tessera/core/random.h>
#include <tessera/core/stream.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Tensors);

constexpr DType every_type[] = {DType::float32, DType::float64, DType::bfloat16, DType::int32,
                                DType::int64,   DType::uint8,   DType::boolean};

TEST_P(Tensors, ConvertBetweenAllTypes) {
  for (const DType from : every_type) {
    for (const DType to : every_type) {
      const bool binary = from == DType::boolean || to == DType::boolean;
      EXPECT_TRUE(same(doubles({0, 1, 100}).to(device()).to(from).to(to), doubles({0, 1, binary ? 1. : 100.})));
    }
  }
}

TEST_P(Tensors, Bfloat16RoundsTiesToEven) {
  const double infinity = std::numeric_limits<double>::infinity();
  const Tensor x = doubles({1 + 0x1p-8, 1 + 3 * 0x1p-8, NAN, -infinity, 3.4e38}).to(device());
  EXPECT_TRUE(same(x.to(DType::bfloat16), doubles({1, 1 + 0x1p-6, NAN, -infinity, infinity})));
}

TEST_P(Tensors, ViewsShareMemoryAndReadInLogicalOrder) {
  const Tensor base = arange(6, device());
  const Tensor transposed = base.as_strided({3, 2}, {1, 3});
  EXPECT_EQ(transposed.to_vector<int64_t>(), (std::vector<int64_t>{0, 3, 1, 4, 2, 5}));
  EXPECT_TRUE(transposed.is_dense());
  EXPECT_FALSE(transposed.is_contiguous());
  base.as_strided({3}, {2}, 1).fill(9);
  EXPECT_EQ(base.to_vector<int64_t>(), (std::vector<int64_t>{0, 9, 2, 9, 4, 9}));
  EXPECT_TRUE(throws([&] { base.as_strided({4}, {2}); }, "outside the memory"));
}

TEST_P(Tensors, StoreBroadcastsAndAddsAcrossDevices) {
  const Tensor target = ones({2, 3}, {.device = device()});
  store({target, true}, doubles({1, 2, 3}));
  EXPECT_TRUE(same(target, doubles({2, 3, 4, 2, 3, 4}, {2, 3})));
  EXPECT_TRUE(throws([&] { target.copy_from(doubles({1, 2})); }, "[2] and [2, 3] do not broadcast"));
}

TEST_P(Tensors, CopyBetweenOverlappingViewsReadsTheOldValues) {
  const Tensor base = arange(5, device());
  base.as_strided({4}, {1}, 1).copy_from(base.as_strided({4}, {1}));
  EXPECT_EQ(base.to_vector<int64_t>(), (std::vector<int64_t>{0, 0, 1, 2, 3}));
}

TEST_P(Tensors, ChannelsLastKeepsValuesAndMovesWithTheTensor) {
  const Tensor x = randn({2, 3, 4, 5});
  const Tensor moved = x.channels_last().to(device());
  EXPECT_EQ(moved.strides(), (Strides{60, 1, 15, 3}));
  EXPECT_TRUE(same(moved, x));
}

TEST_P(Tensors, PinnedCopiesArriveInStreamOrder) {
  const Tensor host = empty_pinned({1000}, DType::int64, device());
  host.copy_from(arange(1000));
  const Tensor target = empty({1000}, {DType::int64, device()});
  const Stream side(device());
  {
    const StreamGuard guard(side);
    copy_async(target, host);
  }
  current_stream(device()).wait(side.record());
  EXPECT_TRUE(same(target, host));
}

TEST_P(Tensors, IndicesPassTwoToThe31) {
  const int64_t count = (int64_t{1} << 31) + 5;
  const Tensor x = full({count}, 3, {DType::uint8, device()});
  x.as_strided({2}, {count - 1}).fill(7);
  EXPECT_EQ(x.as_strided({3}, {1}, count - 3).to_vector<uint8_t>(), (std::vector<uint8_t>{3, 3, 7}));
}

TEST(Tensor, BorrowedMemoryIsReleasedWithItsLastView) {
  float values[] = {1, 2};
  bool released = false;
  Tensor view = Tensor({values, [&](void*) { released = true; }}, {2}, {1}, {}).as_strided({1}, {1}, 1);
  EXPECT_EQ(view.item(), 2);
  EXPECT_FALSE(released);
  view = {};
  EXPECT_TRUE(released);
}

TEST(Tensor, BadArgumentsAreNamed) {
  EXPECT_TRUE(throws([] { empty({2, -1}); }, "[2, -1] has a negative size"));
  EXPECT_TRUE(throws([] { empty({int64_t{1} << 40, int64_t{1} << 40}); }, "too many elements"));
  EXPECT_TRUE(throws([] { doubles({1, 2, 3}, {2, 2}); }, "3 values do not fill the shape [2, 2]"));
  EXPECT_TRUE(throws([] { zeros({2}).item(); }, "float32[2] on cpu"));
  EXPECT_TRUE(throws([] { zeros({2}).data<double>(); }, "asked for float64"));
  EXPECT_TRUE(throws([] { Tensor().shape(); }, "undefined"));
  EXPECT_TRUE(throws([] { zeros({1}).to(Device::cuda(99)); }, "cannot use cuda:99"));
}

}  // namespace
}  // namespace tessera::test
