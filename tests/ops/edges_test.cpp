// What the table's random inputs cannot show: extreme values, ties, state, and errors.
#include <cmath>

#include <tessera/core/kernel/divisor.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Edges);

TEST_P(Edges, FloatExpIsAccurateOverItsWholeRange) {
  const Tensor x = (arange(17'500, device()).to(DType::float64) / 100 - 87).to(DType::float32);
  EXPECT_TRUE(close(exp(x).to(DType::float64) / exp(x.to(DType::float64)), ones({17'500}), 2.4e-7));
  const Tensor extremes = doubles({-INFINITY, -200, 0, 89, INFINITY, NAN}).to(DType::float32).to(device());
  EXPECT_TRUE(same(exp(extremes), doubles({0, 0, 1, INFINITY, INFINITY, NAN})));
}

TEST_P(Edges, NanWinsAndTiesAreShared) {
  const Tensor x = doubles({1, NAN, 3, 3, -INFINITY, 3}, {2, 3}).to(device()).set_requires_grad();
  EXPECT_TRUE(same(max(x, {1}), doubles({NAN, 3})));
  EXPECT_EQ(topk(x, 3).indices.to_vector<int64_t>(), (std::vector<int64_t>{1, 2, 0, 0, 2, 1}));
  EXPECT_TRUE(same(relu(x), doubles({1, NAN, 3, 3, 0, 3}, {2, 3})));
  sum(max(x, {1})).backward();
  EXPECT_TRUE(same(x.grad(), doubles({0, 1, 0, 0.5, 0, 0.5}, {2, 3})));
}

TEST_P(Edges, SoftmaxTakesHugeAndHiddenLogits) {
  const Tensor x = doubles({1e4, 1e4, -INFINITY, -1e4}, {1, 4}).to(DType::float32).to(device());
  EXPECT_TRUE(same(softmax(x), doubles({0.5, 0.5, 0, 0}, {1, 4})));
  EXPECT_NEAR(cross_entropy(x, arange(1, device())).item(), std::log(2), 1e-7);
}

TEST_P(Edges, LongSumsKeepTheirPrecisionPastTwoToThe31) {
  const int64_t rows = (int64_t{1} << 16) + 1;
  const Tensor bytes = ones({rows << 15}, {DType::uint8, device()});
  EXPECT_EQ(sum(bytes).item<int64_t>(), rows << 15);
  EXPECT_NEAR(mean(full({1 << 25}, 0.1, {.device = device()})).item(), 0.1, 1e-6);
}

TEST_P(Edges, Float32IsNotTf32) {
  const Tensor x = full({64, 64, 4, 4}, 1 + 0x1p-14, {.device = device()});
  const Tensor w = ones({64, 64, 1, 1}, x.options());
  EXPECT_EQ(min(conv2d(x, w)).item(), 64 + 0x1p-8);
  EXPECT_EQ(min(matmul(reshape(x, {-1, 64}), flatten(w, 1))).item(), 64 + 0x1p-8);
}

TEST_P(Edges, BatchNormTracksStatisticsFarFromZero) {
  manual_seed(0);
  const Tensor x = randn({4099, 8}, {.device = device()}) + 1000;
  const Tensor exact = x.to(DType::float64);
  const Tensor centred = exact - mean(exact, {0});
  const BatchNormTensors state{.running_mean = zeros({8}, x.options()), .running_var = ones({8}, x.options())};
  EXPECT_TRUE(close(batch_norm(x, state), centred * rsqrt(mean(square(centred), {0}) + 1e-5), 2e-5));
  EXPECT_TRUE(close(state.running_mean, 0.1 * mean(exact, {0}), 1e-7));
  EXPECT_TRUE(close(state.running_var, 0.9 + 0.1 * sum(square(centred), {0}) / 4098, 1e-6));
}

TEST_P(Edges, DropoutKeepsTheMeanAndIsTheSameOnEveryDevice) {
  const auto dropped = [](Device device) {
    manual_seed(5);
    const Tensor x = ones({100'003}, {.device = device}).set_requires_grad();
    const Tensor y = dropout(x, 0.75);
    sum(y).backward();
    EXPECT_TRUE(same(x.grad(), y));
    return y.detach();
  };
  const Tensor y = dropped(device());
  EXPECT_TRUE(same(y, dropped(Device::cpu())));
  EXPECT_EQ(max(y).item(), 4);
  EXPECT_NEAR(mean(y).item(), 1, 0.02);
  EXPECT_EQ(sum(dropout(y, 1)).item(), 0);
}

TEST_P(Edges, DropoutKeepsWhatRandWouldKeep) {
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    const Tensor x = transpose(randn({37, 29}, {dtype, device()}));
    for (const int64_t part : {1, 2, 0}) {
      set_generator_part(part);
      manual_seed(5);
      const Tensor expected = where(rand(x.shape(), {.device = device()}) >= 0.3, x * (1 / (1 - 0.3)), 0);
      const Tensor next = rand({3}, x.options());
      manual_seed(5);
      EXPECT_TRUE(same(dropout(x, 0.3), expected));
      EXPECT_TRUE(same(rand({3}, x.options()), next));
    }
  }
}

TEST_P(Edges, AMaximumsGradientFindsItsPixelInWindowsOfAnySize) {
  for (const int64_t window : {16, 17}) {
    const Tensor x = randn({1, 8, window + 3, window + 3}, {DType::float64, device()}).set_requires_grad();
    const Tensor y = max_pool2d(x, {.window = {window, window}, .stride = {3, 3}});
    sum(y).backward();
    EXPECT_TRUE(same(sum(x.grad(), {2, 3}), full({1, 8}, 4)));
    EXPECT_TRUE(close(sum(x.grad() * x, {2, 3}), sum(y, {2, 3}), 1e-12));
  }
}

TEST(Divisor, AgreesWithDivisionAroundEveryEdge) {
  for (const uint32_t value : {1U, 2U, 3U, 7U, 112U, 641U, 12'544U, 65'537U, (1U << 31) - 1, 1U << 31}) {
    const uint32_t last = UINT32_MAX / value * value;
    for (const uint32_t number : {0U, value - 1, value, value + 1, 1U << 31, last - 1, last, UINT32_MAX}) {
      const auto [quotient, rest] = kernel::Divisor(value).divide(number);
      EXPECT_EQ(quotient, number / value);
      EXPECT_EQ(rest, number % value);
    }
  }
}

TEST_P(Edges, ErrorsNameTheOperatorAndWhatItGot) {
  const Tensor x = ones({2, 3}, {.device = device()});
  const Tensor index = from_values<int64_t>({0, 5}).to(device());
  EXPECT_TRUE(throws([&] { x + ones({2}, x.options()); }, "add: the shapes [2, 3] and [2] do not broadcast"));
  EXPECT_TRUE(
      throws([&] { x* x.to(DType::float64); }, "multiply: needs one type and one device, but got float32[2, 3]"));
  EXPECT_TRUE(throws([&] { index * 0.5; }, "multiply: 0.5 is not a value of int64[2]"));
  EXPECT_TRUE(throws([&] { index / 2; }, "divide: needs a floating type"));
  EXPECT_TRUE(throws([&] { sum(x, {2}); }, "sum: the shape [2, 3] has no axis 2"));
  EXPECT_TRUE(throws([&] { max(slice(x, 0, 0, 0)); }, "max: float32[0, 3]"));
  EXPECT_TRUE(throws([&] { topk(x, 4); }, "topk: cannot take the best 4"));
  EXPECT_TRUE(throws([&] { reshape(x, {4, -1}); }, "cannot take the shape [4, -1]"));
  EXPECT_TRUE(throws([&] { permute(x, {0, 0}); }, "must name each axis"));
  EXPECT_TRUE(throws([&] { concatenate({x, transpose(x)}); }, "may differ only along axis 0"));
  EXPECT_TRUE(throws([&] { matmul(x, x); }, "matmul: the inner sizes"));
  EXPECT_TRUE(throws([&] { conv2d(reshape(x, {1, 1, 2, 3}), ones({1, 1, 3, 3}, x.options())); }, "do not fit"));
  EXPECT_TRUE(throws([&] { batch_norm(slice(x, 0, 0, 1), {}); }, "more than one value per channel"));
  EXPECT_TRUE(throws([&] { sum(index_select(x, 1, index)).item(); }, "gather: the index 5 is outside [0, 3)"));
  EXPECT_TRUE(throws([&] { cross_entropy(x, index).item(); }, "the label 5 is neither -1 nor in [0, 3)"));
}

}  // namespace
}  // namespace tessera::test
