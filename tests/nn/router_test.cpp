#include <tessera/core/graph.h>
#include <tessera/nn/optimizer.h>
#include <tessera/nn/router.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Router);

TEST_P(Router, TrainsAsPyTorchDoes) {
  const TensorMap golden = load_safetensors(source_path("tests/golden/router.safetensors"));
  const Tensor tokens = golden.at("tokens").to(device());
  const Tensor labels = golden.at("labels").to(device());
  const Shape update = golden.at("start/0.layer.update_in.weight").shape();
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::float64, 1e-10}, {DType::float32, 1e-5}, {DType::bfloat16, 0.05}}) {
    SCOPED_TRACE(to_string(dtype));
    nn::Sequential network;
    network.add<nn::RouterNetwork>(
        nn::RouterNetworkOptions{{.width = update[1], .hidden = update[0]}, 12, golden.at("layers").item<int64_t>()});
    network.add<nn::Linear>(update[1], 8, nn::LinearOptions{.copy = nn::ComputeCopy::none});
    network.to({dtype, device()});
    for (const auto& [name, tensor] : network.state()) tensor.copy_from(golden.at("start/" + name));
    nn::AdamW optimizer(network, {.lr = 1.5e-4});
    optimizer.set_clip_norm(5);
    manual_seed(3);

    Tensor loss;
    Graph step(device(),
               [&] {
                 optimizer.zero_grad();
                 loss = cross_entropy(network(tokens), labels);
                 loss.backward();
                 optimizer.step();
               },
               {.eager_runs = 1});
    step.run();
    EXPECT_TRUE(close(loss, golden.at("loss"), tolerance));
    for (const auto& [name, parameter] : network.named_parameters()) {
      EXPECT_TRUE(close(parameter.grad(), golden.at("grad/" + name), tolerance)) << name;
    }
    step.run();
    step.run();
    loss = {};
    network.eval();
    EXPECT_TRUE(close(network(tokens), golden.at("trained_logits"), 10 * tolerance));
  }
}

TEST_P(Router, PaddingChangesNothing) {
  manual_seed(0);
  nn::RouterNetwork network({{.width = 12, .hidden = 10, .heads = 3}, 9, 3});
  network.to({DType::float64, device()});
  network.eval();
  const auto run = [&](const std::vector<int64_t>& tokens) {
    return network(from_values(tokens, {1, std::ssize(tokens)}).to(device()));
  };
  EXPECT_TRUE(close(run({2, 5, 7, 3, 0, 0, 0}), run({2, 5, 7, 3}), 1e-12));
  EXPECT_FALSE(close(run({2, 7, 5, 3}), run({2, 5, 7, 3}), 1e-6));
}

TEST_P(Router, AttentionShowsTheWeightsThatItApplies) {
  manual_seed(0);
  nn::GeometricAttention attention({.width = 6, .heads = 2});
  attention.to({DType::float64, device()});
  attention.eval();
  const TensorMap state = attention.state();
  for (const auto& [name, tensor] : state) tensor.copy_from(randn(tensor.shape()));
  const Tensor x = randn({2, 5, 6}, {DType::float64, device()});
  const Tensor padding = arange(5, device()) >= from_values<int64_t>({5, 3}, {2, 1}).to(device());
  const Tensor values = transpose(reshape(linear(x, state.at("value.weight")), {2, 5, 2, 3}), 1, 2);
  const Tensor read = reshape(transpose(matmul(attention.weights(x, padding), values), 1, 2), {2, 5, 6});
  EXPECT_TRUE(close(attention.forward(x, padding), linear(read, state.at("merge.weight")), 1e-10));
}

TEST_P(Router, MasksDropTheirShareAndSplitOverRanks) {
  const auto dropped = [&](int64_t rows, int64_t part) {
    manual_seed(1);
    set_generator_part(part);
    DropoutMasks masks(device());
    set_generator_part(0);
    return split_projections(ones({rows, 128}, {.device = device()}), {},
                             {{.width = 64, .dropout = masks.next(0.1)}, {.width = 64, .dropout = masks.next(0.1)}});
  };
  const std::vector<Tensor> whole = dropped(1000, 0);
  EXPECT_NEAR(mean(whole[0]).item(), 1, 0.005);
  EXPECT_NEAR(sum(whole[0] == 0).item(), 6400, 300);
  EXPECT_NEAR(sum((whole[0] == 0) & (whole[1] == 0)).item(), 640, 100);
  EXPECT_TRUE(same(dropped(500, 1)[1], slice(whole[1], 0, 500, 1000)));
}

TEST_P(Router, LayerNormIsExactFarFromZero) {
  const Tensor x = from_values<float>({999, 1001, 999, 1001}).to(device());
  EXPECT_TRUE(close(layer_norm(x * 8, {}, {}, {.eps = 0}), doubles({-1, 1, -1, 1}), 1e-6));
}

TEST_P(Router, FaultsAreNamed) {
  const Tensor x = zeros({2, 8}, {.device = device()});
  const Tensor tokens = from_values<int64_t>({1, 2}).to(device());
  EXPECT_TRUE(throws([&] { embedding(x, tokens).to_vector<float>(); }, "embedding: the token 2 is outside [0, 2)"));
  EXPECT_TRUE(throws([&] { embedding(x, x); }, "the tokens must be int64"));
  EXPECT_TRUE(throws([&] { layer_norm(x, x); }, "layer_norm: the weight must be float32[8]"));
  EXPECT_TRUE(throws([&] { layer_norm(x, {}, {}, {.dropout = {0.5}}); }, "a mask needs a draw"));
  EXPECT_TRUE(throws([&] { split_projections(x, {}, {{4}, {4}}); }, "take 16 columns once joined"));
  EXPECT_TRUE(throws([&] { nn::RouterLayer({.width = 8, .heads = 3}); }, "3 heads cannot share the width 8"));
  EXPECT_TRUE(throws([&] { nn::RouterLayer({.width = 8}).forward(x); }, "needs [B, N, 8]"));
}

}  // namespace
}  // namespace tessera::test
