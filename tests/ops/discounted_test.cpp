#include <cmath>
#include <limits>

#include <tessera/core/graph.h>
#include <tessera/core/threads.h>
#include <tessera/ops/ops.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Discounted);

Tensor cumsum(bool right, const Tensor& x, const auto& gamma, const Tensor& done = {}) {
  return right ? discounted_cumsum_right(x, gamma, {.done = done}) : discounted_cumsum_left(x, gamma, {.done = done});
}

/// A float64 loop over the rows of a matrix.
Tensor plain_loop(bool right, const Tensor& x, const Tensor& gamma, const Tensor& done = {}) {
  const Tensor y = x.to(Device::cpu()).to(DType::float64).clone();
  const std::vector<double> gammas = expand(gamma, {x.size(0)}).to_vector<double>();
  const Tensor cuts = done.defined() ? done.to(Device::cpu()) : done;
  auto* const sums = y.data<double>();
  const auto* const is_cut = cuts.data<bool>();
  const int64_t length = x.size(1);
  for (int64_t row = 0; row < std::ssize(gammas); ++row) {
    for (int64_t step = 1; step < length; ++step) {
      const int64_t at = row * length + (right ? length - 1 - step : step);
      if (is_cut == nullptr || !is_cut[at]) sums[at] += gammas[row] * sums[right ? at + 1 : at - 1];
    }
  }
  return y;
}

/// Both sides and all types, with one gamma, and with one per row and episodes of about `episode` steps.
void expect_plain_results(const Shape& shape, Device device, double gamma, double episode) {
  SCOPED_TRACE(to_string(shape));
  const Tensor x = randn(shape, {DType::bfloat16, device});
  const Tensor gammas = gamma * (1 - 0.01 * rand({shape[0]}, {DType::float64, device}));
  const Tensor done = rand(shape, {.device = device}) < 1 / episode;
  const std::pair<DType, double> types[] = {{DType::float64, 1e-12}, {DType::float32, 1e-6}, {DType::bfloat16, 0.004}};
  for (const bool right : {false, true}) {
    const Tensor whole = plain_loop(right, x, doubles({gamma}));
    const Tensor episodes = plain_loop(right, x, gammas, done);
    for (const auto& [dtype, tolerance] : types) {
      SCOPED_TRACE(text("{} from the {}", dtype, right ? "right" : "left"));
      EXPECT_TRUE(close(cumsum(right, x.to(dtype), gamma), whole, tolerance));
      EXPECT_TRUE(close(cumsum(right, x.to(dtype), gammas, done), episodes, tolerance));
    }
  }
}

TEST_P(Discounted, MatchesTheGoldenCases) {
  const auto compute = [](const GoldenCase& golden) -> std::vector<Tensor> {
    const TensorMap& in = golden.inputs;
    return {cumsum(golden.words.at("side") == "right", in.at("x"), in.at("gamma"),
                   in.contains("done") ? in.at("done") : Tensor{})};
  };
  EXPECT_EQ(check_golden("discounted_cumsum", device(), compute), 6);
}

TEST_P(Discounted, Float32StaysCloseToFloat64) {
  const Tensor x = ones({10, 10'000}, {.device = device()});
  for (const bool right : {false, true}) {
    const Tensor y = cumsum(right, x, 0.99).to(Device::cpu()).to(DType::float64);
    EXPECT_LE(max(abs(y - plain_loop(right, x, doubles({0.99})))).item(), 3e-5);
  }
}

TEST_P(Discounted, LengthsAroundEveryTileEdge) {
  // Packs, a thread's run, a warp's, a tile and the CPU's piece, for each size of element.
  for (const int64_t edge : {2, 4, 8, 16, 32, 512, 1024, 4096, 8192, 65'536}) {
    for (const int64_t length : {edge - 1, edge, edge + 1}) {
      expect_plain_results({3, length}, device(), 0.999, static_cast<double>(edge));
    }
  }
}

TEST_P(Discounted, CarriesCrossManyTiles) {
  // On a GPU: around 32 tiles, which fill a node of the look-back's tree, and over 1,024, which need a third level.
  for (const int64_t length : {32 * 4096, 32 * 8192, 32 * 8192 + 1})
    expect_plain_results({1, length}, device(), 1, 5e4);
  const Tensor x = (rand({1, 1060 * 8192 + 5}, {.device = device()}) * 3).to(DType::int32).to(DType::float32) - 1;
  for (const bool right : {false, true}) {
    EXPECT_TRUE(same(cumsum(right, x, 1.0), plain_loop(right, x, doubles({1}))));
  }
}

TEST_P(Discounted, AnyAxisGivesWhatTheLastDoes) {
  for (const Shape& shape : {Shape{1, 1, 16}, {2, 37, 17}, {3, 1000, 40}, {1, 9001, 16}, {1, 69, 16'400}}) {
    const Tensor x = randn(shape, {DType::float64, device()});
    const Tensor gamma = 2 * rand({shape[0], shape[2]}, x.options()) - 1;
    const Tensor done = rand(shape, x.options()) < 0.003;
    for (const bool right : {false, true}) {
      const auto results = [&](bool moved) {
        const auto turned = [&](const Tensor& t) { return moved ? transpose(t).contiguous() : t; };
        const Tensor terms = x.clone().set_requires_grad();
        const Tensor gammas = gamma.clone().set_requires_grad();
        const DiscountOptions options{.axis = moved ? 2 : 1, .done = turned(done)};
        const Tensor y = right ? discounted_cumsum_right(turned(terms), gammas, options)
                               : discounted_cumsum_left(turned(terms), gammas, options);
        y.backward(turned(sin(x)));
        return std::vector{turned(y.detach()), terms.grad(), gammas.grad()};
      };
      const std::vector<Tensor> expected = results(true);
      const std::vector<Tensor> actual = results(false);
      for (size_t i = 0; i < expected.size(); ++i)
        EXPECT_TRUE(close(actual[i], expected[i], 1e-12)) << to_string(shape) << i;
    }
  }
}

TEST_P(Discounted, AHundredThousandRows) { expect_plain_results({100'000, 5}, device(), 0.9, 10); }

TEST_P(Discounted, GammasOfZeroAndOne) {
  for (const double gamma : {0, 1}) expect_plain_results({3, 9001}, device(), gamma, 100);
}

TEST_P(Discounted, EmptyInputs) {
  for (const Shape& shape : {Shape{0, 5}, {5, 0}}) {
    const Tensor gamma = ones({shape[0]}, {.device = device()}).set_requires_grad();
    const Tensor y = discounted_cumsum_right(zeros(shape, gamma.options()), gamma);
    EXPECT_EQ(y.shape(), shape);
    sum(y).backward();
    EXPECT_TRUE(same(gamma.grad(), zeros({shape[0]})));
  }
}

TEST_P(Discounted, ViewsAtOddAddresses) {
  const Tensor x = slice(randn({1, 3001}, {DType::float64, device()}), 1, 1, 3001);
  const Tensor done = slice(rand({1, 3003}, {.device = device()}) < 0.01, 1, 3, 3003);
  EXPECT_TRUE(close(cumsum(true, x, 0.9, done), plain_loop(true, x, doubles({0.9}), done), 1e-12));
}

TEST_P(Discounted, NothingCrossesACutOrARow) {
  constexpr int64_t length = 70'001;
  const Tensor position = arange(length, device());
  for (const bool right : {false, true}) {
    for (const int64_t cut : {5, 32, 8191, 8192, 65'536}) {
      const Tensor behind = right ? position > cut : position < cut;
      const Tensor clean = randn({3, length}, {.device = device()});
      const Tensor expected = where(behind, 0, cumsum(right, clean, 0.99, position == cut));
      for (const double poison : {std::nan(""), std::numeric_limits<double>::infinity()}) {
        const Tensor y = cumsum(right, where(behind, poison, clean), 0.99, position == cut);
        EXPECT_EQ(sum(isfinite(y) != !behind).item(), 0);
        EXPECT_EQ(sum(where(behind, 0, y) != expected).item(), 0);
      }
    }
  }
}

TEST_P(Discounted, ANanOfAllOnesIsCarriedLikeAnyOther) {
  const Tensor x = zeros({20'000}, {DType::float64});
  x.data<double>()[4095] = std::bit_cast<double>(int64_t{-1});
  EXPECT_EQ(sum(isfinite(discounted_cumsum_left(x.to(device()), 1.0))).item(), 4095);
}

TEST_P(Discounted, RunsAndReplaysAreBitIdentical) {
  const Tensor x = randn({2, 1'500'001}, {DType::float64, device()});
  const Tensor replayed = empty_like(x);
  Graph graph(device(), [&] { replayed.copy_from(discounted_cumsum_right(x, 0.999'999)); });
  const int usual = cpu_threads();
  for (int run = 0; run < 5; ++run) {
    x.copy_from(-x);
    graph.run();
    set_cpu_threads(1 + run % 3);
    EXPECT_EQ(sum(discounted_cumsum_right(x, 0.999'999) != replayed).item(), 0);
    set_cpu_threads(usual);
  }
}

TEST(DiscountedOnTheGpu, IndicesPassTwoToThe31) {
  TESSERA_SKIP_WITHOUT_GPU();
  constexpr int64_t length = (int64_t{1} << 31) + 5;
  const Tensor y = discounted_cumsum_right(ones({length}, {DType::bfloat16, Device::cuda()}), 0.5);
  EXPECT_TRUE(same(slice(y, 0, -3, length), doubles({1.75, 1.5, 1})));
  EXPECT_EQ(min(slice(y, 0, 0, -16)).item(), 2);
}

TEST(DiscountedErrors, NameTheOperatorAndTheCause) {
  const Tensor x = zeros({2, 3});
  for (const double gamma : {-0.1, 1.5, std::nan("")}) {
    EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, gamma); }, "but must lie in [0, 1]"));
  }
  EXPECT_TRUE(throws([&] { discounted_cumsum_left(arange(3), 0.5); }, "discounted_cumsum_left: needs a floating type"));
  EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, ones({3})); }, "one value or the shape [2] of the rows"));
  EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, Tensor{}); }, "gamma is an undefined tensor"));
  EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, 0.5, {.done = x}); }, "done must be bool"));
  EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, 0.5, {.done = zeros({4}) > 0}); }, "discounted_cumsum_right"));
  EXPECT_TRUE(throws([&] { discounted_cumsum_right(x, 0.5, {.axis = 2}); }, "discounted_cumsum_right"));
}

}  // namespace
}  // namespace tessera::test
