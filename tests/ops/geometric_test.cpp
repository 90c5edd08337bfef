#include <cmath>
#include <limits>

#include <tessera/core/allocator.h>
#include <tessera/ops/ops.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Geometric);

using Tensors = std::vector<Tensor>;
constexpr double infinity = std::numeric_limits<double>::infinity();

int64_t whole(const GoldenCase& golden, const std::string& name) {
  return static_cast<int64_t>(golden.attributes.at(name));
}

TEST_P(Geometric, MatchesTheGoldenCases) {
  EXPECT_EQ(check_golden("log_sigmoid", device(),
                         [](const GoldenCase& golden) -> Tensors {
                           const auto [positive, negative] = log_sigmoid(golden.inputs.at("x"));
                           return {positive, negative};
                         }),
            1);
  EXPECT_EQ(check_golden("window_sum", device(),
                         [](const GoldenCase& golden) -> Tensors {
                           return {window_sum(golden.inputs.at("csum"), whole(golden, "offset"))};
                         }),
            4);
  const auto activation = [](const GoldenCase& golden) -> Tensors {
    const TensorMap& in = golden.inputs;
    return {geometric_attention_activation(in.at("logits"), {.mask = in.contains("mask") ? in.at("mask") : Tensor{},
                                                             .pos_offset = whole(golden, "pos_offset"),
                                                             .normalize = whole(golden, "normalize") != 0})};
  };
  EXPECT_EQ(check_golden("geometric_attention_activation", device(), activation), 10);
  const auto attention = [](const GoldenCase& golden) -> Tensors {
    const TensorMap& in = golden.inputs;
    return {geometric_attention(in.at("q"), in.at("k"), in.at("v"),
                                {.back = in.at("back"),
                                 .front = in.at("front"),
                                 .padding = in.at("padding"),
                                 .scale = golden.attributes.at("scale"),
                                 .pos_offset = whole(golden, "pos_offset"),
                                 .normalize = whole(golden, "normalize") != 0})};
  };
  EXPECT_EQ(check_golden("geometric_attention", device(), attention), 2);
}

TEST_P(Geometric, LogSigmoidTakesInfinities) {
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
    const Tensor x = doubles({-infinity, -8192, 8192, infinity}).to(dtype).to(device()).set_requires_grad();
    const auto [positive, negative] = log_sigmoid(x);
    EXPECT_TRUE(same(positive, doubles({-infinity, -8192, 0, 0})));
    EXPECT_TRUE(same(negative, doubles({0, 0, -8192, -infinity})));
    (positive + 2 * negative).backward(ones({4}, x.options()));
    EXPECT_TRUE(same(x.grad(), doubles({1, 1, -2, -2})));
  }
}

/// The definition, for one row.
Tensor plain_weights(const Tensor& row, int64_t place, bool normalize) {
  const std::vector<double> logits = row.to_vector<double>();
  std::vector<double> weights(logits.size());
  double unmatched = 1;
  double total = 0;
  for (int64_t turn = 0; turn < 2 * std::ssize(logits); ++turn) {
    const int64_t key = turn % 2 == 1 ? place + (turn + 1) / 2 : place - turn / 2;
    if (key < 0 || key >= std::ssize(logits)) continue;
    total += weights[key] = unmatched / (1 + std::exp(-logits[key]));
    unmatched /= 1 + std::exp(logits[key]);
  }
  return from_values(weights, row.shape()) / (normalize ? std::max(total, 1e-12) : 1);
}

TEST_P(Geometric, TheActivationIsExactOnLongRows) {
  constexpr int64_t keys = 32'768;
  const Tensor noise = randn({1, keys}, {.device = device()});
  const Tensor late_match = where(arange(keys, device()) == 7, 5 + 0 * noise, -12 + 0 * noise);
  for (const Tensor& logits : {noise, noise - 10, noise - 25, noise - 50, late_match}) {
    for (const int64_t place : {int64_t{0}, int64_t{40}, keys / 2, keys - 30, keys - 1}) {
      for (const bool normalize : {false, true}) {
        // Memory that held other values shows a key that is never written.
        full({keys}, infinity, logits.options());
        EXPECT_TRUE(close(geometric_attention_activation(logits, {.pos_offset = place, .normalize = normalize}),
                          plain_weights(logits, place, normalize), 1e-6));
      }
    }
  }
}

/// The output, then the gradients of the inputs, computed in `options` from values that bfloat16 holds.
Tensors differentiate(const std::function<Tensor(const Tensors&)>& compute, Tensors inputs, TensorOptions options) {
  for (Tensor& input : inputs) {
    input = input.to(DType::bfloat16).to(options.dtype).to(options.device).detach().set_requires_grad();
  }
  Tensors results{compute(inputs)};
  manual_seed(3);
  results[0].backward(randn(results[0].shape(), {DType::bfloat16, options.device}).to(options.dtype));
  for (const Tensor& input : inputs) results.push_back(input.grad());
  return results;
}

void expect_close(const Tensors& actual, const Tensors& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(close(actual[i], expected[i], tolerance)) << "result " << i << " in " << to_string(actual[0].dtype());
  }
}

TEST_P(Geometric, TheActivationAgreesBetweenTypes) {
  for (const int64_t keys : {1, 63, 65, 300}) {
    for (const double shift : {0, -6}) {
      const Tensor mask = rand({keys}, {.device = device()}) < 0.2;
      const auto compute = [&](const Tensors& in) {
        return geometric_attention_activation(transpose(in[0]),
                                              {.mask = mask.to(in[0].device()), .normalize = keys != 65});
      };
      const Tensors logits{2 * randn({2, keys, keys}) + shift};
      const Tensors expected = differentiate(compute, logits, {DType::float64});
      expect_close(differentiate(compute, logits, {DType::float64, device()}), expected, 1e-12);
      expect_close(differentiate(compute, logits, {DType::float32, device()}), expected, 1e-5);
      expect_close(differentiate(compute, logits, {DType::bfloat16, device()}), expected, 0.004);
    }
  }
}

/// Inputs q, k, v, back and front, and the two ways to compute with them.
struct AttentionCase {
  int64_t queries;
  int64_t keys;
  int64_t offset = 0;
  int64_t depth = 16;
  int64_t value_depth = depth;
  double shift = 0;  ///< Of the logits. At -6 no scan stops early.
  bool normalize = true;
  bool hide_diagonal = true;
  double hidden_share = 0.2;  ///< At 0 the operator is given no padding.
  int64_t samples = 2;

  /// The heads are interleaved in memory, as a projection leaves them.
  Tensors draw() const {
    const auto heads = [&](int64_t rows, int64_t width) { return transpose(randn({samples, rows, 2, width}), 1, 2); };
    return {heads(queries, depth), heads(keys, depth), heads(keys, value_depth), randn({samples, 2, queries}) + shift,
            randn({samples, 2, queries}) + shift};
  }

  Tensor padding(Device device) const {
    manual_seed(5);
    return rand({samples, keys}, {.device = device}) < hidden_share;
  }

  Tensor fused(const Tensors& in) const {
    return geometric_attention(in[0], in[1], in[2],
                               {.back = in[3],
                                .front = in[4],
                                .padding = hidden_share > 0 ? padding(in[0].device()) : Tensor{},
                                .pos_offset = offset,
                                .normalize = normalize,
                                .hide_diagonal = hide_diagonal});
  }

  Tensor composed(const Tensors& in) const {
    const Device device = in[0].device();
    const Tensor ahead = arange(keys, device) - unsqueeze(arange(queries, device) + offset, 1);
    const Tensor logits =
        matmul(in[0], transpose(in[1])) / std::sqrt(depth) + where(ahead > 0, unsqueeze(in[4], 3), unsqueeze(in[3], 3));
    const Tensor padded = reshape(padding(device), {samples, 1, 1, keys});
    const Tensor mask = hide_diagonal ? padded | (ahead == 0) : padded;
    return matmul(geometric_attention_activation(logits, {mask, offset, normalize}), in[2]);
  }

  Tensors run(const Tensors& inputs, TensorOptions options) const {
    return differentiate([&](const Tensors& in) { return fused(in); }, inputs, options);
  }

  void check(Device device) const {
    SCOPED_TRACE(text("{} queries from {} of {} keys, depth {}, shift {}", queries, offset, keys, depth, shift));
    const Tensors inputs = draw();
    const Tensors expected =
        differentiate([&](const Tensors& in) { return composed(in); }, inputs, {DType::float64, device});
    expect_close(run(inputs, {DType::float32, device}), expected, 1e-5);
    expect_close(run(inputs, {DType::bfloat16, device}), expected, 0.012);
  }
};

TEST_P(Geometric, FusedAttentionMatchesTheComposedFormAroundTileEdges) {
  for (const int64_t length : {1, 2, 8, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257}) {
    AttentionCase{.queries = length, .keys = length, .normalize = length % 2 == 0}.check(device());
    AttentionCase{.queries = length, .keys = length, .shift = -6, .hide_diagonal = length % 2 == 0}.check(device());
  }
  for (const int64_t offset : {0, 1, 31, 32, 33, 130}) {
    for (const int64_t queries : {1, 33, 70}) {
      AttentionCase{.queries = queries, .keys = 200, .offset = offset, .shift = offset % 2 == 0 ? 0. : -6.}.check(
          device());
    }
  }
}

TEST_P(Geometric, FusedAttentionServesEveryHeadSize) {
  for (const int64_t depth : {5, 24, 32, 64, 72, 128, 256}) {
    AttentionCase{.queries = 8, .keys = 8, .depth = depth, .normalize = false}.check(device());
    AttentionCase{.queries = 40, .keys = 70, .offset = 9, .depth = depth, .value_depth = 80, .shift = -3}.check(
        device());
  }
}

TEST(GeometricOnGpu, FusedAttentionCarriesItsSumsFromWaveToWave) {
  TESSERA_SKIP_WITHOUT_GPU();
  // The shifts end the scans in the first wave, around its last step, and never.
  for (const double shift : {0., -2.5, -3., -3.5, -8.}) {
    for (const int64_t length : {511, 512, 513, 545, 1100}) {
      AttentionCase{.queries = length, .keys = length, .depth = 64, .shift = shift, .normalize = length % 2 == 0}.check(
          Device::cuda());
    }
    AttentionCase{.queries = 100, .keys = 2000, .offset = 1217, .shift = shift}.check(Device::cuda());
  }
  // A wave has 32 steps of 32 keys. Heads wider than 64 take the other engine.
  for (const double shift : {-3.6, -3.9, -4.2, -8.}) {
    for (const int64_t depth : {64, 72}) {
      for (const int64_t length : {1024, 1025, 1057, 2130}) {
        AttentionCase{.queries = length, .keys = length, .depth = depth, .shift = shift}.check(Device::cuda());
      }
      AttentionCase{.queries = 90, .keys = 3000, .offset = 1217, .depth = depth, .shift = shift}.check(Device::cuda());
    }
  }
}

TEST(GeometricOnGpu, FusedAttentionTakesTilesWithoutHiddenKeys) {
  TESSERA_SKIP_WITHOUT_GPU();
  for (const double share : {0., 0.01}) {
    for (const double shift : {-3.9, -8.}) {
      for (const int64_t length : {96, 97, 200, 1120, 2130}) {
        AttentionCase{.queries = length, .keys = length, .depth = 64, .shift = shift, .hidden_share = share}.check(
            Device::cuda());
      }
      for (const int64_t offset : {1216, 1217}) {
        AttentionCase{.queries = 90, .keys = 3000, .offset = offset, .shift = shift, .hidden_share = share}.check(
            Device::cuda());
      }
    }
  }
}

TEST(GeometricOnGpu, FusedAttentionReachesEveryHeadOfSeveralGroups) {
  TESSERA_SKIP_WITHOUT_GPU();
  AttentionCase{.queries = 1150, .keys = 1150, .shift = -8, .hidden_share = 0, .samples = 31}.check(Device::cuda());
  // So many tiles go in two streams, with either engine and in one wave or two.
  for (const int64_t depth : {64, 72}) {
    AttentionCase{.queries = 130, .keys = 130, .depth = depth, .shift = -3, .samples = 103}.check(Device::cuda());
    AttentionCase{.queries = 1060, .keys = 1060, .depth = depth, .shift = -4, .samples = 16}.check(Device::cuda());
  }
}

TEST(GeometricOnGpu, Float32GoesInChunksOfQueriesAndThenInBands) {
  TESSERA_SKIP_WITHOUT_GPU();
  AttentionCase{.queries = 2100, .keys = 16'384, .offset = 5000, .shift = -4}.check(Device::cuda());
  AttentionCase{.queries = 40, .keys = 16'385, .offset = 5000, .shift = -4}.check(Device::cuda());
}

TEST_P(Geometric, FusedAttentionRepeatsBitForBit) {
  const int64_t length = device().is_cuda() ? 2200 : 150;
  const AttentionCase attention{.queries = length, .keys = length, .shift = -6, .hidden_share = 0.01};
  const Tensors inputs = attention.draw();
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    expect_close(attention.run(inputs, {dtype, device()}), attention.run(inputs, {dtype, device()}), 0);
  }
}

TEST_P(Geometric, ExtremeLogitsAndHiddenRowsGiveNoNaN) {
  const Tensor extremes = index_select(doubles({1e4, -1e4, -infinity, infinity, 0}), 0,
                                       (5 * rand({2 * 2 * 70}, {DType::float64})).to(DType::int64));
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
    for (const bool normalize : {false, true}) {
      const AttentionCase attention{.queries = 70, .keys = 70, .normalize = normalize};
      Tensors inputs = attention.draw();
      inputs[0] = inputs[0] * 1e4;
      inputs[3] = where(isfinite(reshape(extremes, {2, 2, 70})), reshape(extremes, {2, 2, 70}), -infinity);
      Tensors results = attention.run(inputs, {dtype, device()});
      const auto activation = [&](const Tensors& in) {
        return geometric_attention_activation(in[0], {.normalize = normalize});
      };
      for (const Tensor& result : differentiate(activation, {reshape(extremes, {4, 70})}, {dtype, device()})) {
        results.push_back(result);
      }
      for (const Tensor& result : results) EXPECT_EQ(sum((!isfinite(result)).to(DType::int64)).item(), 0);

      const AttentionCase hidden{.queries = 70, .keys = 70, .normalize = normalize, .hidden_share = 2};
      for (const Tensor& result : hidden.run(hidden.draw(), {dtype, device()})) {
        EXPECT_TRUE(same(result, zeros_like(result)));
      }
    }
  }
}

TEST(GeometricOnGpu, MemoryGrowsLinearly) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Device gpu = Device::cuda();
  reset_peak_memory(gpu);
  const int64_t before = memory_stats(gpu).peak;
  const auto draw = [&] { return randn({1, 8, 65'536, 64}, {DType::bfloat16, gpu}); };
  const Tensor v = draw().set_requires_grad();
  geometric_attention(draw().set_requires_grad(), draw().set_requires_grad(), v).backward(ones(v.shape(), v.options()));
  EXPECT_LT(memory_stats(gpu).peak - before, int64_t{2} << 30);
  // Each query hands out a weight of 1.
  EXPECT_NEAR(mean(v.grad().to(DType::float32)).item(), 1, 1e-3);
}

TEST_P(Geometric, TakesEmptyInputs) {
  const auto none = [&](const Shape& shape) { return zeros(shape, {.device = device()}).set_requires_grad(); };
  EXPECT_EQ(geometric_attention_activation(none({3, 0, 4})).shape(), (Shape{3, 0, 4}));
  EXPECT_EQ(window_sum(none({0, 0})).shape(), (Shape{0, 0}));
  const Tensor result = geometric_attention(none({2, 1, 0, 8}), none({2, 1, 3, 8}), none({2, 1, 3, 4}));
  EXPECT_EQ(result.shape(), (Shape{2, 1, 0, 4}));
  sum(result).backward();
}

TEST(GeometricErrors, NameTheOperatorAndTheCause) {
  const Tensor x = zeros({1, 2, 3, 8});
  EXPECT_TRUE(throws([&] { window_sum(x, 6); }, "window_sum: 3 queries from position 6 do not lie among 8 keys"));
  EXPECT_TRUE(throws([&] { geometric_attention_activation(x, {.pos_offset = -1}); }, "from position -1"));
  EXPECT_TRUE(throws([&] { geometric_attention_activation(x, {.mask = x}); }, "the mask must be bool"));
  EXPECT_TRUE(throws([&] { geometric_attention(x, zeros({1, 2, 3, 4}), x); }, "k must be float32[1, 2, 3, 8]"));
  EXPECT_TRUE(throws([&] { geometric_attention(x, x, x, {.back = x}); }, "back and front must be floating [1, 2, 3]"));
  EXPECT_TRUE(throws([&] { geometric_attention(x, x, x, {.padding = x > 0}); }, "padding must be bool[1, 3]"));
}

}  // namespace
}  // namespace tessera::test
