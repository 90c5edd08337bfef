#include <numbers>

#include <tessera/core/allocator.h>
#include <tessera/ops/margin/head.h>
#include <tessera/ops/ops.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Head);

/// The head as its definition reads, with the whole matrix of logits.
Tensor plain_loss(const Tensor& x, const Tensor& labels, const ClassShard& shard, const HeadOptions& o) {
  Tensor logits = linear(x, shard.weight, shard.bias);
  if (o.kind == HeadKind::arcface) {
    const Tensor cosine = linear(normalize(x), normalize(shard.weight));
    const Tensor angle = acos(cosine);
    const Tensor beyond = angle + o.margin > (o.monotonic ? std::numbers::pi : 10);
    const Tensor target = where(beyond, cosine - o.margin * std::sin(o.margin), cos(angle + o.margin)) - o.cos_margin;
    logits = o.scale * where(unsqueeze(labels, 1) == arange(shard.weight.size(0), x.device()), target, cosine);
  }
  return cross_entropy(logits, labels, {.label_smoothing = o.label_smoothing});
}

struct Problem {
  Problem(int64_t samples, int64_t classes, int64_t width, HeadKind kind) {
    x = randn({samples, width}).to(DType::bfloat16);
    weight = (randn({classes, width}) * 0.25).to(DType::bfloat16);
    if (kind == HeadKind::fc) bias = randn({classes}).to(DType::bfloat16);
    labels = (rand({samples}) * static_cast<double>(classes + 1)).to(DType::int64) - 1;
  }

  /// The loss, then the gradients of the features, the weight and the bias.
  std::vector<Tensor> run(TensorOptions options, const auto& loss_of) const {
    std::vector<Tensor> leaves;
    for (const Tensor& value : {x, weight, bias}) {
      leaves.push_back(value.defined() ? value.to(options.dtype).to(options.device).detach().set_requires_grad()
                                       : value);
    }
    const Tensor loss = loss_of(leaves[0], labels.to(options.device), ClassShard{leaves[1], leaves[2]});
    (3 * loss).backward();
    std::vector<Tensor> results{loss};
    for (const Tensor& leaf : leaves) {
      if (leaf.defined()) results.push_back(leaf.grad());
    }
    return results;
  }

  std::vector<Tensor> fused(TensorOptions options, const HeadOptions& head) const {
    return run(options, [&](const auto&... inputs) { return shard_loss(inputs..., head).loss; });
  }

  Tensor x;
  Tensor weight;
  Tensor bias;
  Tensor labels;
};

const HeadOptions every_kind[] = {
    {.kind = HeadKind::fc}, {.kind = HeadKind::fc, .label_smoothing = 0.1},
    {.scale = 16},          {.margin = 0.3, .cos_margin = 0.2, .scale = 16, .label_smoothing = 0.1},
    {.scale = 100},
};

TEST_P(Head, MatchesTheGoldenCases) {
  for (const int64_t workspace : {0, 500}) {
    const auto fc = [&](const GoldenCase& c) {
      const HeadOptions options{
          .kind = HeadKind::fc, .label_smoothing = c.attributes.at("label_smoothing"), .workspace = workspace};
      const ClassShard shard{c.inputs.at("weight"), c.inputs.at("bias")};
      return std::vector{shard_loss(c.inputs.at("x"), c.inputs.at("label"), shard, options).loss};
    };
    const auto arcface = [&](const GoldenCase& c) {
      const HeadOptions options{.margin = c.attributes.at("margin"),
                                .cos_margin = c.attributes.at("cos_margin"),
                                .scale = c.attributes.at("scale"),
                                .monotonic = c.attributes.at("monotonic") != 0,
                                .workspace = workspace};
      return std::vector{shard_loss(c.inputs.at("x"), c.inputs.at("label"), {c.inputs.at("weight")}, options).loss};
    };
    EXPECT_EQ(check_golden("fc_classify", device(), fc), 2);
    EXPECT_EQ(check_golden("arcmargin_classify", device(), arcface), 4);
  }
}

TEST_P(Head, MatchesItsDefinitionInEachTypeAndWorkspace) {
  manual_seed(1);
  for (HeadOptions options : every_kind) {
    for (const Shape& sizes : {Shape{0, 5, 8}, {1, 1, 3}, {37, 1031, 64}, {263, 97, 29}}) {
      const Problem problem(sizes[0], sizes[1], sizes[2], options.kind);
      const auto expected =
          problem.run({DType::float64}, [&](const auto&... inputs) { return plain_loss(inputs..., options); });
      // A bfloat16 cosine has 8 bits, so a logit is off by about scale / 1000.
      const std::pair<DType, double> types[] = {
          {DType::float64, 1e-10}, {DType::float32, 5e-5}, {DType::bfloat16, options.scale == 100 ? 0.1 : 0.03}};
      for (const auto& [dtype, tolerance] : types) {
        for (const int64_t workspace : {0, 40'000}) {
          SCOPED_TRACE(text("{} {} scale {} workspace {}", sizes, dtype, options.scale, workspace));
          options.workspace = workspace;
          const auto actual = problem.fused({dtype, device()}, options);
          for (size_t i = 0; i < expected.size(); ++i) {
            const double size = expected[i].numel() > 0 ? std::max(max(abs(expected[i])).item(), 1e-3) : 1;
            EXPECT_TRUE(close(actual[i].to(DType::float64) / size, expected[i] / size, tolerance)) << "result " << i;
          }
        }
      }
    }
  }
}

TEST_P(Head, ShardsTogetherGiveTheWholeResult) {
  manual_seed(2);
  for (const HeadOptions& options : every_kind) {
    const Problem problem(11, 9, 6, options.kind);
    const auto in_shards = [&](const Tensor& x, const Tensor& labels, const ClassShard& whole) {
      const auto shard = [&](int64_t first, int64_t last) {
        const Tensor bias = whole.bias.defined() ? slice(whole.bias, 0, first, last) : Tensor{};
        return ClassShard{slice(whole.weight, 0, first, last), bias, {}, first, 9};
      };
      std::vector<Tensor> statistics;
      for (const ClassShard& part : {shard(0, 1), shard(1, 9)}) {
        shard_loss(x, labels, part, options, {[&](const Tensor& own) { return statistics.emplace_back(own); }});
      }
      const auto gather = [&](const Tensor&) { return concatenate(statistics); };
      const Tensor first = shard_loss(x, labels, shard(0, 1), options, {gather}).loss;
      return first + shard_loss(x, labels, shard(1, 9), options, {gather}).loss - first.detach();
    };
    const auto expected = problem.fused({DType::float64, device()}, options);
    const auto actual = problem.run({DType::float64, device()}, in_shards);
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-12));
  }
}

TEST_P(Head, StaysFiniteAtThePolesAndForZeroRows) {
  for (const DType dtype : {DType::float64, DType::float32, DType::bfloat16}) {
    for (const bool monotonic : {true, false}) {
      Problem problem(4, 3, 2, HeadKind::arcface);
      problem.x = doubles({1, 0, -1, 0, 0, 0, 3, 4}, {4, 2});
      problem.weight = doubles({2, 0, 0, 0, 1, 1}, {3, 2});
      problem.labels = from_values<int64_t>({0, 0, 2, 1});
      for (const Tensor& result : problem.fused({dtype, device()}, {.monotonic = monotonic})) {
        EXPECT_TRUE(min(isfinite(result)).item<bool>());
      }
    }
  }
}

TEST_P(Head, IgnoredLabelsGiveZeros) {
  for (const HeadOptions& options : every_kind) {
    Problem problem(5, 7, 4, options.kind);
    problem.labels.fill(-1);
    for (const Tensor& result : problem.fused({DType::float32, device()}, options)) {
      EXPECT_TRUE(same(result, zeros_like(result)));
    }
  }
}

TEST_P(Head, CountsAndRanksWithoutTheMargin) {
  const Tensor x = doubles({1, 0.1, 0.1, 1, 1, 0.9, 5, 5}, {4, 2}).to(device());
  const ClassShard shard{doubles({2, 0, 0, 3, -1, 0}, {3, 2}).to(device())};
  const HeadOptions options{.scale = 10, .workspace = 1};
  const ShardLoss result = shard_loss(x, from_values<int64_t>({0, 0, 0, -1}).to(device()), shard, options);
  EXPECT_EQ(result.correct.item(), 2);
  EXPECT_EQ(result.counted.item(), 3);
  EXPECT_NEAR(sum(result.sample_losses).item(), 3 * result.loss.item(), 1e-12);

  const TopK best = shard_topk(x, 2, shard, options);
  EXPECT_EQ(best.indices.to_vector<int64_t>(), (std::vector<int64_t>{0, 1, 1, 0, 0, 1, 0, 1}));
  EXPECT_TRUE(close(best.values, topk(10 * linear(normalize(x), normalize(shard.weight)), 2).values, 1e-12));
}

TEST_P(Head, KeepsToItsWorkspace) {
  const Tensor x = randn({512, 16}, {.device = device()}).set_requires_grad();
  const Tensor weight = randn({100'000, 16}, {.device = device()}).set_requires_grad();
  const Tensor labels = arange(512, device());
  const int64_t before = memory_stats(device()).in_use;
  reset_peak_memory(device());
  shard_loss(x, labels, {weight}, {.workspace = 4 << 20}).loss.backward();
  const int64_t of_cublas = device().is_cuda() ? 64 << 20 : 0;
  EXPECT_LT(memory_stats(device()).peak - before, (8 << 20) + of_cublas);  // all the logits would take 195 MiB
}

TEST_P(Head, AWeightIsFreedWithAGradientThatNobodyUsed) {
  const auto differentiate = [&] {
    const Tensor weight = ones({5, 4}, {.device = device()}).set_requires_grad();
    const Tensor bias = ones({5}, weight.options()).set_requires_grad();
    shard_loss(ones({3, 4}, weight.options()), arange(3, device()), {weight, bias}, {.kind = HeadKind::fc})
        .loss.backward();
    return memory_stats(device()).in_use;
  };
  const int64_t first = differentiate();
  EXPECT_EQ(differentiate(), first);
}

TEST_P(Head, NamesBadArguments) {
  const Tensor x = ones({2, 4}, {.device = device()});
  const Tensor labels = from_values<int64_t>({0, 7}).to(device());
  const ClassShard shard{ones({3, 4}, x.options())};
  EXPECT_TRUE(throws([&] { shard_loss(x, labels, shard, {}).loss.item(); }, "the label 7 is neither -1 nor in [0, 3)"));
  EXPECT_TRUE(throws([&] { shard_loss(slice(x, 1, 0, 3), labels, shard, {}); }, "as many values as a row"));
  EXPECT_TRUE(throws([&] { shard_loss(x.to(DType::float64), labels, shard, {}); }, "one precision"));
  EXPECT_TRUE(throws([&] { shard_loss(x, labels.to(DType::int32), shard, {}); }, "must be int64[2]"));
  EXPECT_TRUE(throws([&] { shard_loss(x, labels, shard, {.scale = 0}); }, "the scale is 0"));
}

}  // namespace
}  // namespace tessera::test
