// tools/export/check.py runs the files of these tests in onnxruntime, and whole models there and in PyTorch.
#include <cstdlib>

#include <tessera/ops/ops.h>
#include <tessera/train/files/file.h>
#include <tessera/train/inference/export/export.h>
#include <tessera/train/inference/export/onnx_builder.h>
#include <tessera/train/inference/export/onnx_file.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using Function = std::function<Tensor(const Tensor&)>;

const Shape sample{3, 6, 5};

/// Between them they use every translation, on a batch of `sample`s.
std::map<std::string, Function> cases(const TensorMap& w) {
  const auto norm = [w](const Tensor& x, bool affine, const Epilogue& then) {
    return batch_norm(x, {affine ? w.at("a") : Tensor{}, affine ? w.at("b") : Tensor{}, w.at("b"), w.at("variance")},
                      {.training = false, .eps = 0.1, .then = then});
  };
  const PoolOptions windows{.window = {3, 2}, .stride = {2, 1}, .padding = {1, 0}};
  using X = const Tensor&;
  return {
      {"conv",
       [w](X x) { return conv2d(x, w.at("filters"), {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}}); }},
      {"pool", [=](X x) { return max_pool2d(x, windows) + avg_pool2d(x, windows); }},
      {"norm",
       [=](X x) { return norm(x, true, {.residual = x, .slope = w.at("a")}) + norm(x, false, {.relu = true}); }},
      {"layer_norm",
       [w](X x) {
         const Tensor rows = transpose(x, 1, 3);
         return layer_norm(rows, w.at("a"), w.at("b"),
                           {.eps = 0.1, .input_bias = w.at("variance"), .residual = layer_norm(rows)});
       }},
      {"prelu", [w](X x) { return prelu(mean(prelu(x, w.at("a")), {2, 3}) - 0.3, slice(w.at("b"), 0, 0, 1)); }},
      {"linear",
       [w](X x) { return linear(sum(linear(x, w.at("matrix"), w.at("a")), {1, 3}), w.at("wide"), w.at("b")); }},
      {"matmul", [w](X x) { return matmul(matmul(transpose(x), x), transpose(w.at("matrix"))); }},
      {"rows", [](X x) { return normalize(relu(x), 1) + softmax(x, 2) + log_softmax(x); }},
      {"binary", [](X x) { return (1 - x) * x / (maximum(x, 0) + 2) + minimum(-x, x * 0.5) + clamp(x, -0.2, 0.7); }},
      {"powers", [](X x) { return sqrt(abs(x)) + rsqrt(square(x) + 1) + pow(x, 3) + log(exp(x) + 1); }},
      {"angles", [](X x) { return sin(x) + 2 * cos(x) + acos(tanh(x / 4)) + sigmoid(x); }},
      {"reduce", [](X x) { return max(x, {-1}, true) - min(x, {1, 2}, true) + sum(x, {}) + mean(x) + sum(x, {0}); }},
      {"shape",
       [](X x) { return reshape(reshape(permute(x, {0, -1, 1, 2}).clone(), {-1, 9}) + 1, {x.size(0), 2, 45}); }},
      {"parts",
       [](X x) {
         const Tensor column = squeeze(slice(x, 3, -1, std::numeric_limits<int64_t>::max()), 3);
         return concatenate({slice(x, -1, 0, 5, 2), expand(unsqueeze(column, -1), {x.size(0), 3, 6, 2})}, -1);
       }},
      {"groups", [w](X x) { return conv2d(x, reshape(w.at("filters"), {6, 1, 3, 4}), {.groups = 3}); }},
      {"gem", [w](X x) { return gem_pool2d(x) + gem_pool2d(x, slice(w.at("variance"), 0, 0, 1) + 1); }},
      {"activations",
       [w](X x) {
         const Tensor rows = transpose(x, 1, 3) * 4;
         return activate(rows, Activation::gelu, w.at("a")) +
                activate(rows, Activation::quick_gelu) * activate(rows, Activation::relu6);
       }},
      {"attention", [](X x) { return softmax_attention(reshape(x, {x.size(0), 5, 18}), 2); }},
      {"residual",
       [w](X x) {
         const Tensor rows = transpose(x, 1, 3);
         const NormedStream next =
             add_branch_and_norm(rows, {sin(rows), w.at("a"), w.at("b")}, {w.at("b"), w.at("a"), 0.1});
         return add_branch(next.stream, {next.normed});
       }},
      {"tokens",
       [w](X x) {
         const Tensor grid = resample_grid(reshape(w.at("wide"), {3, 2, 3}), {2, 5}, Resampling::antialiased);
         return prepend_tokens(reshape(grid, {1, 6, 5}), mean(x, {1}));
       }},
      {"encoding", [w](X x) { return encoding(x, transpose(w.at("matrix")), mean(w.at("matrix"), {0})); }},
  };
}

TEST(Onnx, EachTranslationHasTheShapeOfItsOperator) {
  manual_seed(1);
  const TensorMap weights{{"a", randn({3})},       {"b", randn({3})},
                          {"variance", rand({3})}, {"matrix", randn({3, 5})},
                          {"wide", randn({3, 6})}, {"filters", randn({4, 3, 3, 2}).channels_last()}};
  const char* kept = std::getenv("TESSERA_ONNX_CASES");
  auto untried = onnx_translations();
  for (const auto& [name, function] : cases(weights)) {
    SCOPED_TRACE(name);
    const Trace found = trace(function, sample, weights);
    for (const Trace::Operation& operation : found.operations) untried.erase(operation.name);
    const OnnxGraph graph = to_onnx(found);
    EXPECT_EQ(graph.output_shape[0], Trace::varying);
    if (!onnx_available()) continue;
    const std::string bytes = encode_onnx(graph, {});  // which infers the output's shape, and compares
    if (kept == nullptr) continue;
    const Tensor input = randn({7, 3, 6, 5});
    replace_file(fs::path(kept) / (name + ".onnx"), bytes);
    save_safetensors(fs::path(kept) / (name + ".safetensors"), {{"input", input}, {"output", function(input)}});
  }
  for (const auto& [name, translation] : untried) ADD_FAILURE() << "no case uses " << name;
}

TEST(Onnx, TheLibraryRejectsAWrongShape) {
  if (!onnx_available()) GTEST_SKIP() << "built without ONNX";
  OnnxGraph graph = to_onnx(trace([](const Tensor& x) { return relu(x); }, {4}, {}));
  graph.output_shape[1] = 5;
  EXPECT_TRUE(throws([&] { encode_onnx(graph, {}); }, "the onnx library rejects"));
}

TEST(Onnx, NamesWhatItCannotExpress) {
  const TensorMap weights{{"row", ones({4})}, {"index", arange(2)}};
  using X = const Tensor&;
  const std::vector<std::pair<Function, std::string>> refused{
      {[&](X x) { return index_select(x, 1, weights.at("index")); }, "'index_select', which has no translation"},
      {[](X x) { return x.to(DType::float64); }, "'copy', which cannot be exported to ONNX with a type other"},
      {[](X x) { return batch_norm(x, {}); }, "'batch_norm', which cannot be exported to ONNX in training mode"},
      {[&](X x) { return expand(weights.at("row"), x.shape()); }, "when it repeats by the batch size"},
      {[](X x) { return reshape(matmul(x, transpose(x)), {x.size(0), 1, -1}); }, "several axes that follow the batch"},
  };
  for (const auto& refusal : refused) {
    EXPECT_TRUE(throws([&] { to_onnx(trace(refusal.first, {4}, weights)); }, refusal.second));
  }
}

Outcome export_to(const SmallRun& run, const fs::path& name, const Words& arguments = {}) {
  return run_command(Words{"export", run.output(), "-o", run.scratch().path() / name} + arguments);
}

TESSERA_DEVICE_SUITE(Export);

TEST_P(Export, WritesTheNetworkAndOnRequestItsClasses) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(run.train({"head={type: fc}", "data.mean=0.25", "data.fit=pad", "train.checkpoint_every=6"})));
  const fs::path folder = run.scratch().path();
  ASSERT_TRUE(succeeded(export_to(run, "net.safetensors")));
  EXPECT_FALSE(fs::exists(folder / "net.classes.txt"));
  ASSERT_TRUE(succeeded(export_to(run, "net.safetensors", {"--classes", "--checkpoint", "6"})));

  const TensorMap saved = load_safetensors(run.checkpoint(6) / "model.safetensors");
  const SafetensorsFile network(folder / "net.safetensors");
  EXPECT_EQ(network.entries().size(), saved.size());
  for (const auto& [name, entry] : network.entries()) EXPECT_TRUE(same(network.read(name), saved.at("model." + name)));
  const Metadata expected{{"model", "iresnet"}, {"step", "6"},      {"input_shape", "[1, 8, 8]"},
                          {"colour", "L"},      {"mean", "[0.25]"}, {"fit", "pad"},
                          {"std", "[0.5]"}};
  for (const auto& [key, value] : expected) EXPECT_EQ(network.metadata().at(key), value);

  const TensorMap shard = load_safetensors(run.checkpoint(6) / "shard-0.safetensors");
  const TensorMap rows = load_safetensors(folder / "net.classes.safetensors");
  EXPECT_TRUE(same(rows.at("weight"), shard.at("head.weight")));
  EXPECT_TRUE(same(rows.at("bias"), shard.at("head.bias")));
  EXPECT_EQ(read_file(folder / "net.classes.txt"), "0\n1\n2\n3\n4\n5\n");
}

TEST(ExportCommand, TracesEachBuiltInModelWithoutItsClassRows) {
  for (const char* model :
       {"precision=fp64", "model={type: mlp, widths: [4], embedding: 4}",
        "model={type: resnet, layers: 50, width: 2, embedding: 4}",
        "model={type: deep_ten, layers: 18, width: 2, reduced: 4, codewords: 3}",
        "model={type: resnet, layers: 18, width: 2, pool: gem, learn_gem_p: true, last_stride: 1}",
        "model={type: vit, width: 8, depth: 2, heads: 2, patch: 3, grid: 4, registers: 2, stochastic_depth: 0.2}",
        "model={type: face_vit, width: 8, depth: 2, patch: 2, embedding: 4}",
        "model={type: mobilefacenet, blocks: 1, scale: 1, embedding: 4}"}) {
    SCOPED_TRACE(model);
    const SmallRun run;
    ASSERT_TRUE(succeeded(run.train({model, "train.steps=1", "data.eval=null"})));
    fs::remove(run.checkpoint(1) / "shard-0.safetensors");
    const Outcome outcome = export_to(run, "net.onnx");
    if (!onnx_available()) {
      EXPECT_TRUE(failed(outcome, 2, "Install libonnx-dev"));
      continue;
    }
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_TRUE(contains(read_file(run.scratch().path() / "net.onnx"), "ReduceL2"));
    EXPECT_TRUE(failed(export_to(run, "more.onnx", {"--classes"}), 2, "shard-0.safetensors"));
    EXPECT_FALSE(fs::exists(run.scratch().path() / "more.onnx"));
  }
}

TEST(ExportCommand, RefusesWhatItCannotWrite) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.steps=1"})));
  EXPECT_TRUE(failed(export_to(run, "net.pt"), 2, "End it in .onnx or .safetensors"));
  EXPECT_TRUE(failed(export_to(run, "nowhere/net.safetensors"), 2, "there is no folder"));
  EXPECT_TRUE(failed(export_to(run, run.checkpoint(1) / "model.safetensors"), 2, "lies in a checkpoint"));
  EXPECT_TRUE(failed(export_to(run, "net.safetensors", {"precision=fp64"}), 2, "precision=fp32"));
}

}  // namespace
}  // namespace tessera::test
