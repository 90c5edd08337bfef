// Convolutions and batch norms that do some of each other's work, against the same blocks with each kernel by itself.
#include <algorithm>

#include <tessera/core/checkpoint.h>
#include <tessera/core/graph.h>
#include <tessera/ops/conv/plans.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/norm/neighbours.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using Tensors = std::vector<Tensor>;

/// Sets every choice that has been made between cuDNN and our own kernel, and says how many there are.
int choose_kernels(const std::string& choice) {
  ConvPlans plans = conv_plans();
  std::erase_if(plans, [](const auto& plan) { return plan.first.find(" with ") == std::string::npos; });
  for (auto& [problem, engine] : plans) engine = choice;
  restore_conv_plans(plans);
  return static_cast<int>(plans.size());
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  const Tensor error = actual.to(DType::float64) - expected;
  return std::sqrt(sum(error * error).item() / std::max(sum(expected * expected).item(), 1e-30));
}

/// A bottleneck of ResNet's and two blocks of iResNet's, which between them have every kind of neighbour.
struct Blocks {
  Shape images;
  int64_t inner;
  bool training = true;
  bool checkpointed = false;
  bool halves = false;  ///< Each kind of block then has a stride of 2 once, and a convolution in its shortcut.

  /// The output, and then the gradient of the input and of every parameter.
  Tensors run(DType dtype, Device device) const {
    manual_seed(1);
    const int64_t outer = images[1];
    Tensors leaves;
    const auto leaf = [&](const Tensor& values, DType type) {
      return leaves.emplace_back(values.to(DType::bfloat16).to(type).detach().set_requires_grad());
    };
    const auto draw = [&](const Shape& shape) { return randn(shape, {.device = device}); };
    const auto conv = [&](int64_t inputs, int64_t outputs, int64_t window, int64_t stride = 1) {
      const Tensor filters = draw({outputs, inputs, window, window}) / std::sqrt(inputs * window * window);
      return [weight = leaf(filters.channels_last(), dtype), window, stride](const Tensor& x) {
        return conv2d(x, weight, {.stride = {stride, stride}, .padding = {window / 2, window / 2}});
      };
    };
    const auto norm = [&](int64_t channels) {
      const Tensor weight = leaf(1 + 0.2 * draw({channels}), wide(dtype));
      const Tensor bias = leaf(0.2 * draw({channels}), wide(dtype));
      return [=, this](const Tensor& x, const Epilogue& then = {}) {
        const Tensor mean = zeros_like(weight);
        return batch_norm(x, {weight, bias, mean, mean + 1}, {.training = training, .then = then});
      };
    };
    const auto through = [&](const std::function<Tensor(const Tensor&)>& block, const Tensor& x) {
      return checkpointed ? checkpoint(block, x) : block(x);
    };

    const auto shortcut = [&](int64_t stride) -> std::function<Tensor(const Tensor&)> {
      if (stride == 1) return std::identity();
      return
          [project = conv(outer, outer, 1, stride), last = norm(outer)](const Tensor& x) { return last(project(x)); };
    };

    const int64_t halving = halves ? 2 : 1;
    Tensor y = leaf(draw(images).channels_last(), dtype);
    y = norm(outer)(y, {.residual = y, .relu = true});
    y = through(
        [narrow = conv(outer, inner, 1), first = norm(inner), spatial = conv(inner, inner, 3, halving),
         second = norm(inner), widen = conv(inner, outer, 1), last = norm(outer),
         skip = shortcut(halving)](const Tensor& x) {
          const Tensor main = second(spatial(first(narrow(x), {.relu = true})), {.relu = true});
          return last(widen(main), {.residual = skip(x), .relu = true});
        },
        y);
    if (halves) {  // ResNet-18's kind, and then iResNet's stem
      const Tensor main = conv(outer, outer, 3, 2)(y);
      y = shortcut(2)(y) + main;
      y = norm(outer)(y, {.slope = leaf(0.3 * draw({outer}), wide(dtype))});
    }
    for (const int64_t stride : {halving, int64_t{1}}) {
      y = through(
          [before = norm(outer), in = conv(outer, inner, 3), between = norm(inner),
           slope = leaf(0.3 * draw({inner}), wide(dtype)), out = conv(inner, outer, 3, stride), after = norm(outer),
           skip = shortcut(stride)](const Tensor& x) {
            const Tensor main = out(between(in(before(x)), {.slope = slope}));
            return after(main, {.residual = skip(x)});
          },
          y);
    }
    y.backward(draw(y.shape()).to(DType::bfloat16).to(dtype).channels_last());
    Tensors results{y.detach()};
    for (const Tensor& one : leaves) results.push_back(one.grad());
    return results;
  }
};

TESSERA_DEVICE_SUITE(Neighbours);

TEST_P(Neighbours, CheckpointsChangeNoBit) {
  for (Blocks blocks : {Blocks{{3, 16, 5, 9}, 8}, Blocks{.images = {3, 16, 8, 24}, .inner = 8, .halves = true}}) {
    const Tensors plain = blocks.run(DType::bfloat16, device());
    blocks.checkpointed = true;
    const Tensors again = blocks.run(DType::bfloat16, device());
    for (size_t i = 0; i < plain.size(); ++i) EXPECT_TRUE(same(again[i], plain[i])) << i;
  }
}

TEST_P(Neighbours, ANormTakesTheSumsOfAnActivatedOneBelowUnlessItsResultChanged) {
  const TensorOptions options{DType::float64, device()};
  const Tensor start = (randn({5, 24, 9, 7}, options) + 30).channels_last();
  const Tensor slopes = randn({24}, options);
  for (const bool changed : {false, true}) {
    const auto run = [&](bool apart) {
      const Tensor x = start.clone().set_requires_grad();
      const Tensor slope = slopes.clone().set_requires_grad();
      const Tensor first = batch_norm(x, {}, {.then = {.slope = slope}});
      if (changed) first.detach().copy_from(cos(start));
      (batch_norm(apart ? first.clone() : first, {}) * sin(start)).backward(start);
      return Tensors{x.grad(), slope.grad()};
    };
    const Tensors apart = run(true);
    const Tensors together = run(false);
    for (const int i : {0, 1}) EXPECT_TRUE(close(together[i], apart[i], 1e-12)) << changed << i;
  }
}

TEST_P(Neighbours, ANormTakesItsShortcutsSumsWithTheSameBits) {
  const Tensor start = (randn({5, 24, 9, 7}, {.device = device()}) + 30).channels_last();
  for (const bool used_again : {false, true}) {
    const auto run = [&](bool apart) {
      const Tensor x = start.clone().set_requires_grad();
      const Tensor shortcut = batch_norm(x, {});
      const Tensor y = batch_norm(cos(x), {}, {.then = {.residual = apart ? shortcut.clone() : shortcut}});
      (used_again ? y * shortcut : y).backward(sin(start));
      return x.grad();
    };
    EXPECT_TRUE(same(run(false), run(true))) << used_again;
  }
}

TEST_P(Neighbours, AShortcutsGradientArrivesWhateverSharesItsInput) {
  const TensorOptions options{DType::float64, device()};
  const Tensor start = randn({3, 8, 4, 6}, options).channels_last();
  const Tensor filters = randn({8, 8, 1, 1}, options);
  const ConvOptions halving{.stride = {2, 2}};
  const std::function<Tensor(const Tensor&)> branches[] = {
      [&](const Tensor& x) { return batch_norm(x, {}); },
      [&](const Tensor& x) { return batch_norm(x, {}, {.then = {.residual = x, .relu = true}}); },
      [&](const Tensor& x) { return conv2d(x, filters); },
      [&](const Tensor& x) { return conv2d(x, 2 * filters, halving); },
      [&](const Tensor& x) { return x + 1; },
      [&](const Tensor& x) { return x * x; }};
  for (const auto& branch : branches) {
    for (const bool shortcut_first : {false, true}) {
      const auto run = [&](bool apart) {
        const Tensor leaf = start.clone().set_requires_grad();
        const Tensor x = batch_norm(leaf, {}, {.then = {.relu = true}});
        const auto shortcut = [&] { return sum(sin(conv2d(apart ? x.clone() : x, filters, halving))); };
        const Tensor early = shortcut_first ? shortcut() : Tensor{};
        const Tensor main = sum(sin(branch(x)));
        (main + (shortcut_first ? early : shortcut())).backward();
        return leaf.grad();
      };
      EXPECT_TRUE(close(run(false), run(true), 1e-12)) << &branch - std::data(branches) << shortcut_first;
    }
  }
}

TEST_P(Neighbours, ANormTakesTheNextOnesSumsWithTheSameBits) {
  const Tensor start = (randn({5, 24, 9, 7}, {.device = device()}) + 30).channels_last();
  const auto run = [&](bool apart) {
    const Tensor x = start.clone().set_requires_grad();
    const Tensor first = batch_norm(x, {}, {.then = {.residual = start}});
    EXPECT_TRUE(find_moments(first).defined());
    const Tensor y = batch_norm(apart ? first.clone() : first, {});
    y.backward(sin(start));
    return Tensors{y.detach(), x.grad()};
  };
  const Tensors apart = run(true);
  const Tensors together = run(false);
  EXPECT_TRUE(same(together[0], apart[0]));
  EXPECT_TRUE(same(together[1], apart[1]));
}

TEST_P(Neighbours, MomentsLapseWithAChangeAndHoldForNoOtherView) {
  const Tensor x = randn({4, 8, 3, 3}, {.device = device()}).channels_last();
  const Tensor y = batch_norm(x, {}, {.then = {.residual = x}});
  EXPECT_TRUE(find_moments(y.detach()).defined());
  EXPECT_FALSE(find_moments(slice(y, 0, 0, 2)).defined());
  slice(y, 0, 3, 4).fill(1);
  EXPECT_FALSE(find_moments(y).defined());
}

TEST_P(Neighbours, MomentsLapseWithAWriteThroughTheAddress) {
  const Tensor x = randn({4, 8, 3, 3}, {.device = device()}).channels_last();
  const Tensor y = batch_norm(x, {}, {.then = {.residual = x}});
  Tensor(std::shared_ptr<void>(y.raw(), [](void*) {}), y.shape(), y.strides(), y.options()).copy_from(10 * x + 3);
  EXPECT_TRUE(same(batch_norm(y, {}), batch_norm(10 * x + 3, {})));
}

TEST_P(Neighbours, AGraphTakesNoMomentsFromOutside) {
  const Tensor x = randn({4, 8, 3, 3}, {.device = device()}).channels_last();
  const Tensor input = batch_norm(x, {}, {.then = {.residual = x}});
  const Tensor output = empty_like(input);
  Graph graph(device(), [&] {
    if (graph_pass() != 0) {
      EXPECT_FALSE(find_moments(input).defined());
    }
    output.copy_from(batch_norm(input, {}));
  });
  for (int run = 0; run <= GraphOptions().eager_runs; ++run) graph.run();
  input.copy_from(10 * x + 3);
  graph.run();
  EXPECT_TRUE(same(output, batch_norm(input, {})));
}

class OwnConvolutions : public ::testing::Test {
 protected:
  void SetUp() override {
    TESSERA_SKIP_WITHOUT_GPU();
    if (!kernel::is_hopper(gpu)) GTEST_SKIP() << "only Hopper has them";
  }

  Tensor whole_numbers(const Shape& shape) const {
    return (0.7 * randn(shape, {.device = gpu})).to(DType::int32).to(DType::float32).channels_last();
  }

  const Device gpu = Device::cuda();
};

class OwnConvolutionSizes : public OwnConvolutions, public ::testing::WithParamInterface<Blocks> {};

TEST_P(OwnConvolutionSizes, AreAsAccurateAsThePlainOnes) {
  const Blocks& blocks = GetParam();
  const Tensors exact = blocks.run(DType::float64, gpu);
  blocks.run(DType::bfloat16, gpu);
  ASSERT_GT(choose_kernels("cuDNN"), 0);
  const Tensors plain = blocks.run(DType::bfloat16, gpu);
  choose_kernels("tessera");
  const Tensors fused = blocks.run(DType::bfloat16, gpu);
  const Tensors again = blocks.run(DType::bfloat16, gpu);
  for (size_t i = 0; i < exact.size(); ++i) {
    // Both are mostly off by the few activations that rounding has moved across 0, and those differ between them.
    EXPECT_LT(relative_error(fused[i], exact[i]), 2 * relative_error(plain[i], exact[i]) + 0.02) << "result " << i;
    EXPECT_TRUE(min(again[i] == fused[i]).item<bool>()) << "result " << i;
  }
}

TEST_P(OwnConvolutionSizes, ApplyTheNormBeforeThemInAGraphWithTheSameBits) {
  const Blocks& blocks = GetParam();
  Tensors fused;
  const auto run_in_graph = [&] { Graph(gpu, [&] { fused = blocks.run(DType::bfloat16, gpu); }).run(); };
  for (int round = 0; round < 2; ++round) {  // a prologue is only considered where our kernel is chosen
    run_in_graph();
    choose_kernels("tessera");
  }
  const std::string shape = text("{}x{}x{}x{} ", blocks.images[0], blocks.inner, blocks.images[2], blocks.images[3]);
  EXPECT_TRUE(std::ranges::any_of(conv_plans(), [&](const auto& plan) {
    return plan.first.find(shape) != std::string::npos && plan.first.ends_with("after an activated norm");
  }));
  run_in_graph();
  const Tensors apart = blocks.run(DType::bfloat16, gpu);
  for (size_t i = 0; i < apart.size(); ++i) EXPECT_TRUE(min(fused[i] == apart[i]).item<bool>()) << "result " << i;
}

INSTANTIATE_TEST_SUITE_P(AroundTileEdges, OwnConvolutionSizes,
                         ::testing::Values(Blocks{{127, 56, 1, 1}, 64}, Blocks{{2, 64, 8, 8}, 72},
                                           Blocks{{3, 128, 1, 43}, 120}, Blocks{{5, 136, 77, 1}, 264},
                                           Blocks{{2, 32, 3, 63}, 32}, Blocks{{1, 72, 5, 150}, 40},
                                           Blocks{{13, 72, 9, 15}, 64}, Blocks{{48, 136, 14, 14}, 256},
                                           Blocks{{90, 64, 28, 28}, 136}, Blocks{{23, 64, 45, 63}, 56},
                                           Blocks{{7, 40, 90, 127}, 64},
                                           Blocks{{7, 64, 14, 14}, 128, /*training=*/false}));
INSTANTIATE_TEST_SUITE_P(Halving, OwnConvolutionSizes,
                         ::testing::Values(Blocks{.images = {127, 56, 8, 8}, .inner = 64, .halves = true},
                                           Blocks{.images = {9, 136, 24, 40}, .inner = 264, .halves = true},
                                           Blocks{.images = {3, 72, 8, 520}, .inner = 40, .halves = true},
                                           Blocks{.images = {21, 64, 28, 18}, .inner = 128, .halves = true},
                                           Blocks{.images = {70, 64, 56, 56}, .inner = 72, .halves = true}));

TEST_F(OwnConvolutions, LeaveANormThatIsAlsoTheirFiltersToItself) {
  const Tensor x = randn({8, 8, 1, 1}, {DType::bfloat16, gpu});
  const auto run = [&](double bias) {
    const Tensor y = batch_norm(x, {.bias = full({8}, bias, {.device = gpu})});
    return conv2d(y, y);
  };
  Tensor inside;
  Graph(gpu, [&] { inside = run(3); }).run();
  EXPECT_TRUE(same(inside, run(3)));
}

TEST_F(OwnConvolutions, GiveTheFiltersExactSumsOfWholeNumbers) {
  for (const Shape& sizes : {Shape{12, 8, 1, 1, 8},
                             {16, 64, 2, 7, 64},
                             {15, 72, 11, 8, 136},
                             {37, 56, 3, 15, 64},
                             {32, 64, 57, 112, 64},
                             {16, 776, 5, 6, 712},
                             {100, 136, 30, 29, 24},
                             {48, 64, 5, 29, 64},
                             {6, 8, 1, 4, 8},
                             {8, 64, 5, 14, 72},
                             {23, 72, 4, 27, 64},
                             {24, 16, 9, 31, 136},
                             {40, 128, 28, 30, 64}}) {
    for (const int64_t stride : {1, 2}) {
      const Tensor images = whole_numbers({sizes[0], sizes[1], sizes[2], sizes[3]});
      const Tensor dy = whole_numbers({sizes[0], sizes[4], (sizes[2] - 1) / stride + 1, (sizes[3] - 1) / stride + 1});
      const auto run = [&](DType dtype) {
        const Tensor filters = zeros({sizes[4], sizes[1], 3, 3}, {dtype, gpu}).channels_last().set_requires_grad();
        // As a parameter's.
        leaf_gradient(filters) = {.dense = empty_like(filters, wide(dtype)), .fixed = true};
        for (int use = 0; use < 2; ++use)
          conv2d(images.to(dtype), filters, {.stride = {stride, stride}, .padding = {1, 1}}).backward(dy.to(dtype));
        return filters.grad().to(DType::float64);
      };
      run(DType::bfloat16);
      choose_kernels("tessera");
      EXPECT_LT(max(abs(run(DType::bfloat16) - run(DType::float64))).item(), 1e-6) << to_string(sizes) << stride;
    }
  }
}

TEST_F(OwnConvolutions, GiveExactSumsOfWholeNumbers) {
  const std::pair<Shape, int64_t> cases[] = {
      {{1, 8, 1, 1, 8}, 1},        {{3, 72, 11, 13, 136}, 1},   {{2, 64, 9, 112, 64}, 1},
      {{70, 136, 30, 29, 24}, 1},  {{48, 136, 14, 14, 256}, 1}, {{67, 256, 14, 14, 136}, 1},
      {{37, 64, 31, 31, 56}, 1},   {{41, 56, 66, 64, 64}, 1},   {{9, 64, 130, 127, 64}, 1},
      {{1, 8, 2, 2, 8}, 2},        {{129, 64, 2, 2, 64}, 2},    {{3, 72, 22, 26, 136}, 2},
      {{2, 64, 2, 600, 128}, 2},   {{5, 128, 154, 2, 56}, 2},   {{14, 64, 112, 112, 64}, 2},
      {{48, 136, 28, 28, 256}, 2}, {{67, 256, 28, 28, 136}, 2}};
  for (const auto& each : cases) {
    const Shape& sizes = each.first;
    const int64_t stride = each.second;
    for (const int64_t window : {1, 3}) {
      const Tensor images = whole_numbers({sizes[0], sizes[1], sizes[2], sizes[3]});
      const Tensor filters = whole_numbers({sizes[4], sizes[1], window, window});
      const Tensor dy = whole_numbers({sizes[0], sizes[4], sizes[2] / stride, sizes[3] / stride});
      const auto run = [&](DType dtype) {
        const Tensor x = images.to(dtype).detach().set_requires_grad();
        const auto convolved = [&] {
          return conv2d(x, filters.to(dtype), {.stride = {stride, stride}, .padding = {window / 2, window / 2}});
        };
        for (int use = 0; use < 2; ++use) convolved().backward(dy.to(dtype));
        return Tensors{convolved().detach().to(DType::float64), x.grad().to(DType::float64)};
      };
      run(DType::bfloat16);
      choose_kernels("tessera");
      const Tensors own = run(DType::bfloat16);
      const Tensors exact = run(DType::float64);
      for (const int i : {0, 1}) EXPECT_LT(max(abs(own[i] - exact[i])).item(), 1e-9) << to_string(sizes) << window << i;
    }
  }
}

TEST_F(OwnConvolutions, AddAShortcutsGradientExactly) {
  for (const Shape& sizes : {Shape{1, 8, 2, 2}, {3, 72, 22, 26}, {50, 136, 14, 30}}) {
    for (const int64_t stride : {1, 2}) {
      const Tensor images = whole_numbers(sizes);
      const Tensor filters = whole_numbers({24, sizes[1], 3, 3});
      const Tensor projection = whole_numbers({24, sizes[1], 1, 1});
      const auto run = [&](DType dtype) {
        manual_seed(1);
        const Tensor leaf = images.to(dtype).detach().set_requires_grad();
        const Tensor x = leaf.clone();
        const auto weighed = [&](const Tensor& y) { return sum(y * whole_numbers(y.shape()).to(dtype)); };
        const Tensor main = weighed(conv2d(x, filters.to(dtype), {.stride = {stride, stride}, .padding = {1, 1}}));
        (main + weighed(conv2d(x, projection.to(dtype), {.stride = {2, 2}}))).backward();
        return leaf.grad().to(DType::float64);
      };
      const Tensor exact = run(DType::float64);
      run(DType::bfloat16);
      for (const char* kernel : {"cuDNN", "tessera"}) {
        choose_kernels(kernel);
        EXPECT_LT(max(abs(run(DType::bfloat16) - exact)).item(), 1e-9) << to_string(sizes) << stride << kernel;
      }
    }
  }
  EXPECT_TRUE(
      std::ranges::any_of(conv_plans(), [](const auto& plan) { return plan.first.ends_with("a subsampled sum"); }));
}

TEST_F(OwnConvolutions, TakeTheMomentsOfChannelsFarFromZero) {
  const Tensor x = (randn({33, 64, 30, 31}, {.device = gpu}) + 10).to(DType::bfloat16).channels_last();
  const Tensor filters = rand({136, 64, 1, 1}, {.device = gpu}).to(DType::bfloat16);
  conv2d(x, filters);
  choose_kernels("tessera");
  const Tensor y = conv2d(x, filters);
  ASSERT_TRUE(find_moments(y).defined());
  const auto moments = [](const Tensor& of) {
    const Tensor mean = zeros({of.size(1)}, {wide(of.dtype()), of.device()});
    const Tensor variance = zeros_like(mean);
    batch_norm(of, {.running_mean = mean, .running_var = variance}, {.momentum = 1});
    return Tensors{mean.to(DType::float64), variance.to(DType::float64)};
  };
  const Tensors exact = moments(y.to(DType::float64));
  const Tensors own = moments(y);
  EXPECT_TRUE(close(own[0], exact[0], 1e-7));
  EXPECT_TRUE(close(own[1], exact[1], 1e-6));
}

TEST(UnfoldedConvolutions, MatchFloat64OnImagesThatNeedNoGradient) {
  TESSERA_SKIP_WITHOUT_GPU();
  const std::tuple<Shape, Shape, ConvOptions> cases[] = {
      {{3, 3, 21, 18}, {16, 3, 7, 7}, {.stride = {2, 2}, .padding = {3, 3}}},
      {{2, 1, 9, 11}, {32, 1, 3, 3}, {.padding = {1, 1}}},
      {{2, 3, 30, 20}, {5, 3, 9, 4}, {.stride = {9, 4}}}};
  for (const auto& [images, filters, chosen] : cases) {
    const Tensor x = randn(images, {DType::bfloat16, Device::cuda()});
    const Tensor start = randn(filters, x.options());
    const auto run = [&, options = chosen](DType dtype) {
      const Tensor weight = start.to(dtype).detach().set_requires_grad();
      const Tensor y = conv2d(x.to(dtype), weight, options);
      y.backward(ones(y.shape(), y.options()));
      return Tensors{y.detach().to(DType::float64), weight.grad().to(DType::float64)};
    };
    const Tensors exact = run(DType::float64);
    const Tensors narrow = run(DType::bfloat16);
    for (const int i : {0, 1}) EXPECT_TRUE(close(narrow[i], exact[i], 0.004)) << to_string(filters) << i;
  }
}

}  // namespace
}  // namespace tessera::test
