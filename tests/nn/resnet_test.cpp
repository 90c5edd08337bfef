#include <cmath>

#include <tessera/nn/models/deep_ten.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(ResNets);

TEST(ResNet, HasTorchvisionsSizes) {
  for (const auto& [layers, expected] :
       {std::pair{18, 11'689'512}, {34, 21'797'672}, {50, 25'557'032}, {101, 44'549'160}}) {
    int64_t values = 0;
    for (const nn::Parameter& one : nn::ResNet(nn::resnet_options(layers)).parameters()) values += one.master().numel();
    EXPECT_EQ(values, expected);
  }
  EXPECT_TRUE(throws([] { nn::resnet_options(20); }, "18, 34, 50, 101 or 152 layers, not 20"));
}

TEST_P(ResNets, TrainAsPyTorchDoes) {
  const TensorMap golden = load_safetensors(source_path("tests/golden/resnet.safetensors"));
  const Tensor images = golden.at("images").to(device());
  const Tensor labels = golden.at("labels").to(device());
  for (const std::string kind : {"basic", "bottleneck"}) {
    for (const std::string rule : {"sgd", "adamw"}) {
      SCOPED_TRACE(kind + " with " + rule);
      nn::ResNet network({.depths = {2, 1}, .bottleneck = kind == "bottleneck", .width = 2}, 3);
      network.to({DType::float64, device()});
      for (const auto& [name, tensor] : network.state()) tensor.copy_from(golden.at(text("{}/start/{}", kind, name)));
      nn::Sgd sgd(network, {.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01});
      nn::AdamW adamw(network, {.lr = 0.01, .weight_decay = 0.1});

      for (int step = 0; step < 3; ++step) {
        network.zero_grad();
        const Tensor logits = network(images);
        cross_entropy(logits, labels).backward();
        if (step == 0) {
          EXPECT_TRUE(close(logits, golden.at(kind + "/logits"), 1e-11));
          for (const auto& [name, parameter] : network.named_parameters()) {
            EXPECT_TRUE(close(parameter.grad(), golden.at(text("{}/grad/{}", kind, name)), 1e-10)) << name;
          }
        }
        rule == "sgd" ? sgd.step() : adamw.step();
      }
      for (const auto& [name, tensor] : network.state()) {
        EXPECT_TRUE(close(tensor, golden.at(text("{}/{}/{}", kind, rule, name)), 1e-9)) << name;
      }
      network.eval();
      EXPECT_TRUE(close(network(images), golden.at(text("{}/{}_logits", kind, rule)), 1e-9));
    }
  }
}

TEST_P(ResNets, DeepTenGivesUnitVectorsAtAnySize) {
  const TensorOptions compute{DType::bfloat16, device()};
  nn::DeepTen network({.depths = {1, 1}, .width = 8}, {.reduced = 16, .codewords = 4});
  network.to(compute);
  for (const Shape& shape : {Shape{2, 3, 1, 1}, {2, 3, 37, 22}}) {
    const Tensor y = network(randn(shape, compute));
    EXPECT_EQ(y.shape(), (Shape{2, 64}));
    EXPECT_TRUE(close(sum(square(y), {1}), ones({2}), 1e-6));
  }
}

TEST_P(ResNets, MaxPoolingPrefersNanThenTheFirst) {
  const double low = -HUGE_VAL;
  const Tensor x = doubles({5, 5, NAN, 9, low, low}, {1, 1, 1, 6}).to(device()).set_requires_grad();
  const Tensor y = max_pool2d(x, {.window = {1, 2}});
  EXPECT_TRUE(same(y, doubles({5, NAN, low}, {1, 1, 1, 3})));
  y.backward(doubles({1, 2, 3}, y.shape()));
  EXPECT_TRUE(same(x.grad(), doubles({1, 0, 2, 0, 3, 0}, x.shape())));
  EXPECT_TRUE(throws([&] { max_pool2d(x); }, "max_pool2d: a window of 2 does not fit"));
  EXPECT_TRUE(throws([&] { avg_pool2d(x, {.padding = {2, 2}}); }, "avg_pool2d: the padding is 2"));
}

TEST_P(ResNets, FrozenStatisticsOutlastTrainingMode) {
  const Tensor x = randn({4, 3}, {.device = device()}) + 5;
  nn::BatchNorm norm(3, {.eps = 0});
  norm.to(x.options());
  norm.freeze_statistics();
  norm.train();
  EXPECT_TRUE(same(norm(x), x));
  EXPECT_TRUE(same(norm.buffers().at("running_mean"), zeros({3})));
}

}  // namespace
}  // namespace tessera::test
