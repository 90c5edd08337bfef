#include <cmath>

#include <tessera/core/allocator.h>
#include <tessera/nn/encoding.h>
#include <tessera/ops/ops.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Encodings);

TEST_P(Encodings, MatchTheGoldenCases) {
  using Tensors = std::vector<Tensor>;
  const auto check = [&](const std::string& op, const auto& compute, const auto&... names) {
    return check_golden(op, device(), [&](const GoldenCase& one) { return Tensors{compute(one.inputs.at(names)...)}; });
  };
  EXPECT_EQ(check("residual", residual, "x", "codewords"), 1);
  EXPECT_EQ(check("square_squeeze", square_squeeze, "residuals"), 1);
  EXPECT_EQ(check("scaled_l2", scaled_l2, "x", "codewords", "scale"), 1);
  EXPECT_EQ(check("assign", assign, "residuals", "scale"), 1);
  EXPECT_EQ(check("aggregate", nn::Aggregate(), "assignment", "residuals"), 1);
  EXPECT_EQ(check("aggregate_residuals", aggregate_residuals, "assignment", "x", "codewords"), 1);
  EXPECT_EQ(check("encoding", encoding, "x", "codewords", "scale"), 3);
  EXPECT_EQ(check("batch_norm_train", batch_norm_train, "x", "gamma", "beta", "mean", "std"), 1);
  EXPECT_EQ(check("batch_norm_eval", batch_norm_eval, "x", "gamma", "beta", "mean", "std"), 1);
  const auto both_sums = [](const GoldenCase& one) {
    const auto [sums, squares] = sum_square(one.inputs.at("x"));
    return Tensors{sums, squares};
  };
  EXPECT_EQ(check_golden("sum_square", device(), both_sums), 1);
}

TEST_P(Encodings, TheLayerEqualsItsComposition) {
  const TensorOptions compute{DType::float64, device()};
  const Shape shapes[] = {{2, 13, 1}, {3, 5, 2, 3}, {1, 21, 9}};
  for (int64_t codewords = 1; codewords <= 128; ++codewords) {
    for (const Shape& shape : shapes) {
      const auto results = [&](nn::Encoding&& layer) {
        manual_seed(codewords);
        layer.to(compute);
        layer.reset_parameters();
        const Tensor x = randn(shape, compute).set_requires_grad();
        const Tensor y = layer(x);
        y.backward(randn({shape[0], codewords, shape[1]}, compute));
        return std::vector{y.detach(), x.grad(), layer.codewords().grad(), layer.scale().grad()};
      };
      const auto fused = results(nn::Encoding(shape[1], codewords));
      const auto composed = results(nn::EncodingP(shape[1], codewords));
      for (size_t i = 0; i < fused.size(); ++i) {
        ASSERT_TRUE(close(fused[i], composed[i], 1e-12)) << text("result {} of {}, K = {}", i, shape, codewords);
      }
    }
  }
}

TEST(EncodingOnGpu, TensorCoresAgreeWithFloat64AroundTileEdges) {
  TESSERA_SKIP_WITHOUT_GPU();
  const TensorOptions narrow{DType::bfloat16, Device::cuda()};
  for (const int64_t words : {1, 2, 31, 32, 33, 64, 100, 128}) {
    for (const Shape& shape : {Shape{2, 8, 1},
                               {3, 72, 31},
                               {1, 128, 33},
                               {2, 40, 600},
                               {2, 512, 8, 8},
                               {2, 328, 1100},
                               {1, 520, 40},
                               {3, 200, 65},
                               {140, 128, 330},
                               {70, 256, 400},
                               {67, 512, 200}}) {
      // With the offset, the products that cancel are a hundred times the distances.
      const double offset = words % 2 == 0 ? 0 : 10;
      const int64_t depth = shape[1];
      const std::vector drawn{randn(shape, narrow) + offset, randn({words, depth}, narrow) + offset,
                              -4 * rand({words}, {.device = narrow.device}) / static_cast<double>(depth)};
      const Tensor cotangent = randn({shape[0], words, depth}, narrow);
      const auto results = [&](DType dtype) {
        std::vector<Tensor> in;
        in.reserve(drawn.size());
        for (const Tensor& value : drawn) {
          in.push_back(value.to(value.rank() == 1 ? wide(dtype) : dtype).detach().set_requires_grad());
        }
        const Tensor y = encoding(in[0], in[1], in[2]);
        y.backward(cotangent.to(dtype));
        return std::vector{y.detach(), in[0].grad(), in[1].grad(), in[2].grad()};
      };
      const auto expected = results(DType::float64);
      const auto actual = results(DType::bfloat16);
      const auto again = results(DType::bfloat16);
      for (size_t i = 0; i < expected.size(); ++i) {
        EXPECT_TRUE(close(actual[i], expected[i], 0.01)) << text("result {} of {}, K = {}", i, shape, words);
        EXPECT_TRUE(same(again[i], actual[i]));
      }
      const Tensor codewords = drawn[1].detach().set_requires_grad();
      encoding(drawn[0], codewords, drawn[2]).backward(cotangent);  // with no gradient for the descriptors
      EXPECT_TRUE(same(codewords.grad(), actual[2]));
    }
  }
}

TEST_P(Encodings, ASampleDoesNotDependOnItsBatch) {
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::float64, 1e-14}, {DType::float32, 1e-6}, {DType::bfloat16, 0.008}}) {
    const TensorOptions compute{dtype, device()};
    nn::Encoding layer(24, 8);
    layer.to(compute);
    const Tensor batch = randn({5, 24, 3, 4}, compute);
    const Tensor among_others = slice(layer(batch), 0, 4, 5);
    EXPECT_TRUE(close(layer(slice(batch, 0, 4, 5)), among_others, tolerance));
    slice(batch, 0, 0, 4).fill(NAN);
    EXPECT_TRUE(same(slice(layer(batch), 0, 4, 5), among_others));
  }
}

TEST_P(Encodings, ADescriptorOnItsCodewordIsNeverAtANegativeDistance) {
  const TensorOptions compute{.device = device()};
  const Tensor codewords = 100 * randn({64, 37}, compute);
  EXPECT_GE(min(scaled_l2(unsqueeze(codewords, 0), codewords, ones({64}, compute))).item(), 0);
}

TEST(Encoding, HoldsNoResiduals) {
  constexpr int64_t n = 500;
  nn::Encoding layer(128, 128);
  const Tensor x = randn({1, 128, n}).set_requires_grad();
  const int64_t before = memory_stats(Device::cpu()).in_use;
  reset_peak_memory(Device::cpu());
  sum(layer(x)).backward();
  EXPECT_LT(memory_stats(Device::cpu()).peak - before, 8 * n * (128 + 128) * 4);  // the residuals are 8 times that
}

TEST(Encoding, StartsInItsRangesAndDescribesItself) {
  manual_seed(0);
  nn::Encoding layer(128, 32);
  EXPECT_EQ(layer.describe(), "Encoding(N x 128=>32x128)");
  EXPECT_EQ(nn::EncodingP(6, 3).describe(), "EncodingP(N x 6=>3x6)");
  EXPECT_NEAR(min(layer.codewords().master()).item(), -1. / 64, 1e-4);
  EXPECT_NEAR(max(layer.codewords().master()).item(), 1. / 64, 1e-4);
  const Tensor first = layer.codewords().master().clone();
  layer.reset_parameters();
  EXPECT_FALSE(same(layer.codewords().master(), first));

  const Tensor symmetric = nn::Encoding(1, 2500).scale().master();
  EXPECT_NEAR(min(symmetric).item(), -0.02, 1e-4);
  EXPECT_NEAR(max(symmetric).item(), 0.02, 1e-4);
  const Tensor negative = nn::Encoding(1, 2500, {.scale_init = nn::ScaleInit::negative}).scale().master();
  EXPECT_NEAR(min(negative).item(), -0.995, 0.005);
  EXPECT_NEAR(max(negative).item(), -0.005, 0.005);
}

TEST(Encoding, NamesWhatDoesNotFit) {
  const Tensor c = zeros({3, 6});
  const Tensor s = zeros({3});
  EXPECT_TRUE(throws([&] { encoding(zeros({2, 6}), c, s); }, "encoding: needs [B, D, N] or [B, D, H, W]"));
  EXPECT_TRUE(throws([&] { encoding(zeros({2, 5, 6}), c, s); }, "encoding: descriptors of 5 values need codewords"));
  EXPECT_TRUE(throws([&] { scaled_l2(zeros({2, 5, 6}), c, zeros({4})); }, "scaled_l2: the scale must be float32[3]"));
  EXPECT_TRUE(
      throws([&] { aggregate(zeros({2, 5, 4}), zeros({2, 5, 3, 6})); }, "the assignment must be float32[2, 5, 3]"));
  EXPECT_TRUE(throws([&] { batch_norm_eval(c, s, s, s, s); }, "batch_norm_eval: the mean must be float32[6]"));
  EXPECT_TRUE(throws([&] { nn::Encoding(4, 0); }, "Encoding: needs channels and codewords"));
}

}  // namespace
}  // namespace tessera::test
