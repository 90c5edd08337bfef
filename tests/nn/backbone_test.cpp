// What all backbones share. tests/train/finetune/backbones_test.cpp compares each with its library.
#include <algorithm>

#include <tessera/core/allocator.h>
#include <tessera/core/graph.h>
#include <tessera/nn/models/face_vit.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/nn/models/mobilefacenet.h>
#include <tessera/nn/models/resnet.h>
#include <tessera/nn/models/vit.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Backbones);
TESSERA_DEVICE_SUITE(Checkpointing);

const nn::VitOptions small_vit{
    .block = {.width = 16, .heads = 2, .mlp_width = 32, .layer_scale = 0.5, .stochastic_depth = 0.5},
    .depth = 3,
    .patch = 4,
    .registers = 1,
    .grid = {3, 3},
    .embedding = 8};

/// For images of 16 x 16.
std::vector<std::shared_ptr<nn::Backbone>> small_networks() {
  manual_seed(1);
  return {std::make_shared<nn::Vit>(small_vit),
          std::make_shared<nn::FaceVit>(
              nn::FaceVitOptions{.width = 16, .depth = 2, .patch = 4, .embedding = 8, .size = {16, 16}}),
          std::make_shared<nn::MobileFaceNet>(
              nn::MobileFaceNetOptions{.blocks = {2, 1, 1, 1}, .scale = 1, .embedding = 8, .size = {16, 16}}),
          std::make_shared<nn::IResNet>(
              nn::IResNetOptions{.widths = {8, 8}, .depths = {1, 2}, .embedding = 8, .dropout = 0.2, .size = {16, 16}}),
          std::make_shared<nn::ResNetEmbedder>(nn::ResNetOptions{.depths = {1, 1}, .width = 8}, 8,
                                               nn::GemOptions{.learned = true})};
}

/// Two passes' outputs, gradients and statistics, the order of the hooks, and the next random number.
TensorMap trained_twice(nn::Backbone& network, TensorOptions compute) {
  network.to(compute);
  std::vector<int64_t> hooks;
  int64_t number = 0;
  for (const nn::Parameter& one : network.parameters()) {
    if (one.trainable()) leaf_gradient(one.value()).hook = [&hooks, own = number++] { hooks.push_back(own); };
  }
  manual_seed(2);
  TensorMap seen;
  for (const char* pass : {"first", "second"}) {
    const Tensor y = seen[pass] = network(randn({6, 3, 16, 16}, compute));
    y.backward(randn(y.shape(), y.options()));
  }
  for (const auto& [name, parameter] : network.named_parameters()) {
    if (parameter.trainable()) seen[name] = parameter.grad();
  }
  seen.merge(network.buffers());
  seen["hooks"] = from_values(hooks);
  seen["next draw"] = rand({4}, compute);
  return seen;
}

TEST_P(Checkpointing, ChangesNoBitOfAnyBackbone) {
  for (const DType dtype : {DType::float32, DType::bfloat16}) {
    const auto plain = small_networks();
    const auto checkpointed = small_networks();
    for (size_t i = 0; i < plain.size(); ++i) {
      SCOPED_TRACE(text("{} in {}", plain[i]->describe(), dtype));
      checkpointed[i]->checkpoint_activations();
      const TensorMap actual = trained_twice(*checkpointed[i], {dtype, device()});
      for (const auto& [name, expected] : trained_twice(*plain[i], {dtype, device()})) {
        EXPECT_TRUE(same(actual.at(name), expected)) << name;
      }
    }
  }
}

/// The bytes that the result of `forward` keeps alive.
int64_t bytes_kept(Device device, const std::function<Tensor()>& forward) {
  const auto in_use = [&] {
    reset_peak_memory(device);
    return memory_stats(device).peak;
  };
  const int64_t before = in_use();
  const Tensor result = forward();
  return in_use() - before;
}

TEST_P(Checkpointing, KeepsOnlyTheInput) {
  const Tensor x = randn({1 << 18}, {.device = device()}).set_requires_grad();
  const auto chain = [](const Tensor& input) { return sin(cos(tanh(sin(input)))); };
  EXPECT_GE(bytes_kept(device(), [&] { return chain(x); }), 4 * x.nbytes());
  EXPECT_LT(bytes_kept(device(), [&] { return checkpoint(chain, x); }), 2 * x.nbytes());
}

TEST_P(Checkpointing, NestsAndReachesTensorsThatItWasNotGiven) {
  const auto gradients = [&](const auto& wrap) {
    manual_seed(3);
    const Tensor x = randn({64}, {.device = device()}).set_requires_grad();
    const Tensor outside = exp(x);
    const auto inner = [&](const Tensor& y) { return dropout(y * outside, 0.5); };
    const Tensor y = wrap([&](const Tensor& z) { return dropout(wrap(inner, sin(z)) * z, 0.5); }, x);
    const Tensor loss = sum(y * dropout(outside, 0.5));
    loss.backward();
    return x.grad();
  };
  EXPECT_TRUE(same(gradients([](const auto& f, const Tensor& x) { return checkpoint(f, x); }),
                   gradients([](const auto& f, const Tensor& x) { return f(x); })));
}

TEST_P(Checkpointing, RefusesASecondCallThatWouldDiffer) {
  const Tensor x = ones({4}, {.device = device()});
  const Tensor weight = ones({4}, x.options()).set_requires_grad();
  int calls = 0;
  const Tensor fickle = checkpoint([&](const Tensor& y) { return ++calls == 1 ? y * weight : sin(y * weight); }, x);
  EXPECT_TRUE(throws([&] { sum(fickle).backward(); }, "did something else the second time"));
  for (const Tensor& changed : {x, weight}) {
    const Tensor y = checkpoint([&](const Tensor& input) { return sin(input) * weight * weight; }, x);
    changed.detach().fill(2);
    EXPECT_TRUE(throws([&] { sum(y).backward(); }, "changed in place before backward"));
  }
  EXPECT_FALSE(recomputing());
  EXPECT_TRUE(grad_enabled());
}

TEST_P(Checkpointing, AGraphDrawsAnewAtEachReplay) {
  const auto gradient_after_replays = [&](bool checkpoints) {
    manual_seed(4);
    nn::Vit network(small_vit);
    network.to({.device = device()});
    network.checkpoint_activations(checkpoints);
    const Tensor images = randn({4, 3, 8, 16}, {.device = device()});
    Graph graph(device(), [&] {
      network.zero_grad();
      sum(sin(network(images))).backward();
    });
    for (int run = 0; run < 5; ++run) graph.run();
    return network.parameters().front().grad();
  };
  EXPECT_TRUE(same(gradient_after_replays(true), gradient_after_replays(false)));
}

TEST_P(Backbones, AttentionKeepsNoSquareMatrix) {
  const Tensor qkv = randn({1, 1400, 3 * 32}, {.device = device()}).set_requires_grad();
  softmax_attention(qkv, 1);  // whatever a first product allocates for good
  EXPECT_LT(bytes_kept(device(), [&] { return softmax_attention(qkv, 1); }), qkv.nbytes());
}

TEST_P(Backbones, AttentionBearsScoresFarApart) {
  const Tensor qkv =
      doubles({300, 300, 1, -300, -300, 2}, {1, 2, 3}).to(DType::float32).to(device()).set_requires_grad();
  const Tensor y = softmax_attention(qkv, 1);
  EXPECT_TRUE(same(y, doubles({1, 2}, y.shape())));
  sum(y).backward();
  EXPECT_TRUE(same(qkv.grad(), doubles({0, 0, 1, 0, 0, 1}, qkv.shape())));
}

TEST_P(Backbones, Bfloat16StaysNearFloat32) {
  const Tensor images = randn({4, 3, 16, 16}, {DType::bfloat16, device()});
  for (const auto& network : small_networks()) {
    network->eval();
    network->to({DType::float32, device()});
    const Tensor expected = network->forward(images.to(DType::float32));
    network->to(images.options());
    const Tensor actual = network->forward(images);
    EXPECT_EQ(actual.dtype(), DType::float32);
    const Tensor largest = max(abs(expected));
    EXPECT_TRUE(close(actual / largest, expected / largest, 0.03)) << network->describe();
  }
}

TEST(Backbone, StochasticDepthGrowsWithDepthAndRestsInEvaluation) {
  EXPECT_EQ(nn::block_at(0, 1, small_vit.block).stochastic_depth, 0);
  EXPECT_EQ(nn::block_at(1, 3, small_vit.block).stochastic_depth, 0.25);
  manual_seed(5);
  nn::TransformerBlock block(small_vit.block);
  const Tensor stream = randn({2000, 2, 16});
  const auto share_unchanged = [&] {
    return mean((max(abs(block(stream) - stream), {1, 2}) == 0).to(DType::float32)).item();
  };
  EXPECT_NEAR(share_unchanged(), 0.25, 0.04);  // each of the two branches is dropped by itself
  block.eval();
  EXPECT_EQ(share_unchanged(), 0);
}

TEST(Backbone, SaysHowDeepEachParameterLies) {
  const auto depth_of = [](const nn::Backbone& network, const std::string& name) {
    const auto named = network.named_parameters();
    const nn::Parameter& sought = std::ranges::find(named, name, &nn::NamedParameter::name)->parameter;
    const auto& layers = network.backbone_layers();
    const auto layer =
        std::ranges::find_if(layers, [&](const auto& all) { return std::ranges::count(all, sought) == 1; });
    EXPECT_EQ(std::ranges::count(network.backbone_parameters(), sought), layer == layers.end() ? 0 : 1) << name;
    return layer == layers.end() ? -1 : layer - layers.begin();
  };
  const std::map<std::string, int64_t> expected[] = {
      {{"pos_embed", 0},
       {"patch_embed.proj.bias", 0},
       {"blocks.2.ls1.gamma", 3},
       {"norm.bias", 4},
       {"projection.weight", -1}},
      {{"pos_embed", 0}, {"blocks.0.norm1.bias", 1}, {"mask_token", 3}, {"feature.2.weight", 3}},
      {{"layers.0.layers.2.weight", 0}, {"layers.2.layers.0.layers.0.weight", 3}, {"conv_sep.layers.0.weight", 9}},
      {{"prelu.weight", 0}, {"layer2.1.conv1.weight", 3}, {"fc.bias", 4}},
      {{"bn1.bias", 0}, {"layer2.0.conv1.weight", 2}, {"pool.p", -1}, {"features.bias", -1}}};
  const auto networks = small_networks();
  for (size_t i = 0; i < networks.size(); ++i) {
    for (const auto& [name, depth] : expected[i]) EXPECT_EQ(depth_of(*networks[i], name), depth) << name;
  }
}

TEST(Backbone, BadArgumentsAreNamed) {
  const Tensor x = ones({2, 3, 12});
  EXPECT_TRUE(throws([&] { softmax_attention(x, 3); }, "for each of 3 heads"));
  EXPECT_TRUE(throws([&] { activate(x, Activation::gelu, ones({3})); }, "activate: the bias must be float32[12]"));
  EXPECT_TRUE(throws([&] { add_branch(x, {x.to(DType::float64)}); }, "the stream must be float64"));
  EXPECT_TRUE(
      throws([&] { conv2d(ones({1, 6, 3, 3}), ones({4, 2, 1, 1}), {.groups = 3}); }, "do not divide into 3 groups"));
  EXPECT_TRUE(throws([&] { gem_pool2d(ones({1, 1, 2, 2}), 0); }, "p is 0, but must be positive"));
  EXPECT_TRUE(throws([&] { nn::Vit{small_vit}(ones({1, 3, 3, 8})); }, "sides of at least 4"));
  EXPECT_TRUE(throws([] { nn::Vit({.class_token = false}); }, "without a class token, pool must be mean"));
}

}  // namespace
}  // namespace tessera::test
