#include <tessera/core/graph.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Modules);

const nn::IResNetOptions tiny{.widths = {4, 8}, .depths = {1, 2}, .embedding = 6, .size = {9, 7}};

TEST(IResNet, HasInsightFacesNamesAndSize) {
  const nn::IResNet network;
  int64_t values = 0;
  for (const nn::Parameter& parameter : network.parameters()) values += parameter.master().numel();
  EXPECT_EQ(values, 43'590'848);
  const TensorMap state = network.state();
  EXPECT_EQ(state.at("layer3.13.conv2.weight").shape(), (Shape{256, 256, 3, 3}));
  EXPECT_EQ(state.at("layer2.0.downsample.1.running_var").shape(), Shape{128});
  EXPECT_EQ(state.at("fc.weight").shape(), (Shape{512, 25'088}));
}

TEST_P(Modules, IResNetMatchesPyTorch) {
  const TensorMap golden = load_safetensors(source_path("tests/golden/iresnet.safetensors"));
  nn::IResNet network(tiny);
  network.to({DType::float64, device()});
  for (const auto& [name, tensor] : network.state()) tensor.copy_from(golden.at("start/" + name));

  const Tensor images = golden.at("images").to(device());
  const Tensor output = network(images);
  EXPECT_TRUE(close(output, golden.at("train"), 1e-11));
  output.backward(golden.at("cotangent"));
  for (const auto& [name, parameter] : network.named_parameters()) {
    EXPECT_EQ(parameter.trainable(), name != "features.weight");
    EXPECT_TRUE(!parameter.trainable() || close(parameter.grad(), golden.at("grad/" + name), 1e-10)) << name;
  }
  network.eval();
  EXPECT_TRUE(close(network(images), golden.at("eval"), 1e-11));
}

TEST_P(Modules, AHandWrittenStepLearnsAndReplaysBitForBit) {
  const auto losses = [&](bool capture) {
    manual_seed(0);
    const TensorOptions compute{DType::bfloat16, device()};
    nn::IResNetOptions options = tiny;
    options.dropout = 0.1;
    nn::IResNet network(options);
    network.to(compute);
    const nn::DistributedClassifier head({.classes = 4, .features = 6, .head = {.scale = 8}, .compute = compute});
    nn::Sgd optimizer({{network.named_parameters()}, {head.named_parameters()}}, {.lr = 0.05, .momentum = 0.9});
    optimizer.set_clip_norm(5);

    const Tensor images = randn({16, 3, 9, 7}, compute);
    const Tensor labels = (rand({16}, {.device = device()}) * 4).to(DType::int64);
    const Tensor last = zeros({}, {.device = device()});
    const auto work = [&] {
      const Tensor loss = head.classify(network(images), labels).loss;
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      last.copy_from(loss);
    };
    Graph step(device(), work, {.capture = capture});
    std::vector<double> all;
    int64_t allocations = 0;
    for (int index = 0; index < 60; ++index) {
      if (index == 5) allocations = memory_stats(device()).system_allocations;
      optimizer.set_lr(0.05 * (60 - index) / 60);
      step.run();
      all.push_back(last.item());
    }
    EXPECT_EQ(memory_stats(device()).system_allocations, allocations);
    return all;
  };
  const std::vector<double> replayed = losses(true);
  EXPECT_LT(replayed.back(), replayed.front() / 5);
  EXPECT_EQ(replayed, losses(false));
}

TEST_P(Modules, Bfloat16ParametersKeepFloat32MastersAndGradients) {
  nn::Linear layer(1, 1);
  layer.to({DType::bfloat16, device()});
  layer.weight().master().fill(1 + 0x1p-10);
  EXPECT_EQ(layer.weight().value().item(), 1);
  sum(layer(ones({257, 1}, layer.compute_options()))).backward();
  EXPECT_EQ(layer.weight().grad().item(), 257);  // which bfloat16 cannot hold
  EXPECT_EQ(layer.bias().grad().item(), 257);
  EXPECT_EQ(layer.weight().master().item(), 1 + 0x1p-10);
}

TEST_P(Modules, ClassRowsDependOnTheSeedAlone) {
  const auto rows = [](uint64_t seed, Device on) {
    return nn::DistributedClassifier({.classes = 900, .features = 100, .seed = seed, .compute = {.device = on}})
        .weight()
        .master();
  };
  EXPECT_TRUE(close(rows(1, device()), rows(1, Device::cpu()), 1e-8));
  EXPECT_FALSE(close(rows(2, device()), rows(1, device()), 0.01));
  EXPECT_NEAR(mean(square(rows(1, device()))).item(), 2 / 1000., 3e-5);
}

TEST(Module, SequentialNamesDescribesAndLoads) {
  const auto make = [] {
    auto model = std::make_unique<nn::Sequential>();
    model->add<nn::Conv2d>(1, 2, 3);
    model->add<nn::PReLU>(2);
    model->add<nn::Flatten>();
    model->add<nn::Dropout>(0.5);
    model->add<nn::Linear>(8, 3);
    model->add<nn::ReLU>();
    model->eval();
    return model;
  };
  const auto first = make();
  const auto second = make();
  EXPECT_EQ(to_string(*first),
            "Sequential\n  0: Conv2d(1 => 2, 3x3, stride 1)\n  1: PReLU(2)\n  2: Flatten\n  3: Dropout(0.5)\n"
            "  4: Linear(8 => 3)\n  5: ReLU");
  const Tensor x = randn({20, 1, 4, 4});
  EXPECT_FALSE(same(second->forward(x), first->forward(x)));
  TensorMap state = first->state();
  second->load_state(state);
  EXPECT_TRUE(same(second->forward(x), first->forward(x)));

  state["4.bias"] = zeros({4});
  EXPECT_TRUE(throws([&] { second->load_state(state); }, "'4.bias' has the shape [4], but [3] is needed"));
  state.erase("4.bias");
  EXPECT_TRUE(throws([&] { second->load_state(state); }, "'4.bias' is missing"));
}

}  // namespace
}  // namespace tessera::test
