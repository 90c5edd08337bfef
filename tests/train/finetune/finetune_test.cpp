#include <cmath>

#include <tessera/nn/models/resnet.h>
#include <tessera/ops/ops.h>
#include <tessera/train/finetune/weights.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(FineTuning);

const nn::ResNetOptions narrow{.width = 2, .channels = 1};

/// A published classifier's tensors, none of them at its first value.
TensorMap pretrained(const nn::ResNetOptions& options = narrow) {
  TensorMap state = nn::ResNet(options, 5).state();
  for (auto& [name, tensor] : state) tensor = tensor + 0.01 * (1 + rand(tensor.shape()));
  return state;
}

std::filesystem::path saved(const TemporaryFolder& folder, const TensorMap& tensors) {
  save_safetensors(folder.path() / "model.safetensors", tensors);
  return folder.path() / "model.safetensors";
}

TEST_P(FineTuning, WeightsLoadUnderAnyPrefixAndTheRestIsReported) {
  for (const std::string prefix : {"", "module.", "model.backbone."}) {
    const TemporaryFolder folder;
    TensorMap file{{prefix + "bn1.num_batches_tracked", arange(1)}};
    for (const auto& [name, tensor] : pretrained()) file[prefix + name] = tensor.to(DType::bfloat16);
    file.erase(prefix + "layer2.0.bn1.running_var");
    file[prefix + "conv1.weight"] = zeros({2, 3, 7, 7});
    saved(folder, file);

    nn::ResNetEmbedder network(narrow, 4);
    network.to({DType::bfloat16, device()});
    const LoadedWeights report = load_weights(network, {folder.path()});
    EXPECT_EQ(report.loaded.size(), 98);
    for (const std::string& name : report.loaded) EXPECT_TRUE(same(network.state().at(name), file.at(prefix + name)));
    EXPECT_EQ(report.fresh, (Words{"features.bias", "features.running_mean", "features.running_var", "features.weight",
                                   "projection.weight"}));
    EXPECT_EQ(report.missing, Words{"layer2.0.bn1.running_var"});
    EXPECT_EQ(report.misfits, Words{"conv1.weight ([2, 3, 7, 7] there, [2, 1, 7, 7] here)"});
    EXPECT_EQ(report.unused, (Words{prefix + "fc.bias", prefix + "fc.weight"}));
  }
}

TEST(Weights, ABadFileIsRefusedAndChangesNothing) {
  const TemporaryFolder folder;
  const nn::ResNetEmbedder network(narrow, 4);
  const auto refused = [&](const std::filesystem::path& path, const std::string& cause) {
    return throws<InputError>([&] { load_weights(network, {path, {.key = "model.weights"}}); }, cause);
  };
  const auto with = [&](const Tensor& last) {
    TensorMap file = pretrained();
    file["layer4.1.bn2.weight"] = last;
    return saved(folder, file);
  };
  EXPECT_TRUE(refused(saved(folder, {}), "model.weights: the file fits only 0 of the 100 tensors"));
  EXPECT_TRUE(refused(saved(folder, {{"encoder.weight", ones({2})}}), "It lacks bn1.bias. It has encoder.weight."));
  EXPECT_TRUE(refused(saved(folder, pretrained({.width = 4})), "needs. It differs in bn1.bias ([4] there, [2] here)"));
  EXPECT_TRUE(refused(with(full({16}, NAN)), "'layer4.1.bn2.weight' has values that are not finite"));
  EXPECT_TRUE(refused(with(ones({16}, {DType::uint8})), "'layer4.1.bn2.weight' is uint8"));
  EXPECT_TRUE(refused(folder.write("backbone.pth", "PK and so on"), "tools/convert_weights.py"));
  EXPECT_TRUE(refused(folder.path() / "absent.pth", "absent.pth: cannot open it"));
  EXPECT_TRUE(same(network.state().at("bn1.bias"), zeros({2})));
}

/// A small run that starts from a file.
struct PretrainedRun : SmallRun {
  using SmallRun::SmallRun;

  Outcome finetune(const std::string& type, const Words& overrides) const {
    return train(Words{"model.type=" + type, "model.layers=18", "model.width=2", text("model.weights={}", file)} +
                 overrides);
  }

  TensorMap network_at(int64_t step) const { return load_safetensors(checkpoint(step) / "model.safetensors"); }

  TensorMap start = pretrained();
  std::filesystem::path file = saved(scratch(), start);
};

TEST_P(FineTuning, FrozenPartsAndStatisticsStayAsLoaded) {
  for (const bool statistics : {false, true}) {
    const PretrainedRun run(device());
    ASSERT_TRUE(succeeded(
        run.finetune("resnet", {"model.freeze_through=layer2.0", text("model.freeze_statistics={}", statistics)})));
    const TensorMap end = run.network_at(12);
    for (const auto& [name, before] : run.start) {
      if (name.starts_with("fc.")) continue;
      const bool frozen = name < "layer2.1" || (statistics && contains(name, "running"));
      EXPECT_EQ(bool(same(end.at("model." + name), before)), frozen) << name;
    }
    EXPECT_FALSE(same(end.at("model.features.running_var"), ones({512})));
  }
}

TEST_P(FineTuning, AHeadLearnsOnAWhollyFrozenNetwork) {
  const PretrainedRun run(device());
  ASSERT_TRUE(succeeded(run.finetune("resnet", {"model.embedding=0", "model.freeze_through=layer4", "head.margin=0"})));
  for (const auto& [name, tensor] : run.network_at(12)) EXPECT_TRUE(same(tensor, run.start.at(name.substr(6)))) << name;
  EXPECT_LT(run.logged("loss").back(), run.logged("loss").front());
}

TEST(FineTune, TheBackboneAloneTakesItsRate) {
  const auto after_one_step = [](const std::string& scale) {
    manual_seed(1);
    const PretrainedRun run;
    EXPECT_TRUE(
        succeeded(run.finetune("deep_ten", {"precision=fp64", "train.stop_at=1", "optimizer.backbone_lr_scale=" + scale,
                                            "optimizer.groups={match: '*.bias', lr_scale: 3}"})));
    return std::pair{run.start, run.network_at(1)};
  };
  const auto [start, full_rate] = after_one_step("1");
  for (const auto& [name, tensor] : after_one_step("0.25").second) {
    const bool slower = start.contains(name.substr(6)) && !contains(name, "running");
    const Tensor expected =
        slower ? 0.75 * start.at(name.substr(6)).to(DType::float64) + 0.25 * full_rate.at(name) : full_rate.at(name);
    EXPECT_TRUE(close(tensor, expected, 1e-13)) << name;
  }
}

TEST_P(FineTuning, DeepTenLearnsUnderEitherHead) {
  for (const std::string head : {"fc", "arcface"}) {
    const PretrainedRun run(device());
    ASSERT_TRUE(succeeded(
        run.train({"model={type: deep_ten, layers: 18, width: 4, reduced: 8, codewords: 4}", "head.type=" + head,
                   "data.size=[20, 12]", "data.train.augment.flip=false", "data.train.noise=0.1", "data.eval.noise=0.1",
                   "optimizer={type: adamw, lr: 0.01, groups: {match: head.*, lr_scale: 10}}", "train.steps=60"})));
    EXPECT_GT(run.logged("top1", Split::eval).back(), 0.8) << head;
  }
}

TEST_P(FineTuning, ASavedRunNoLongerNeedsTheFile) {
  manual_seed(1);
  const PretrainedRun unbroken(device());
  manual_seed(1);
  const PretrainedRun run(device());
  ASSERT_TRUE(succeeded(unbroken.finetune("deep_ten", {"model.freeze_through=bn1"})));
  const Outcome first = run.finetune("deep_ten", {"model.freeze_through=bn1", "train.stop_at=5"});
  EXPECT_TRUE(contains(first.log, "Weights: 100 tensors from"));
  EXPECT_FALSE(contains(first.log, "warning"));
  std::filesystem::remove(run.file);
  ASSERT_TRUE(succeeded(run.finetune("deep_ten", {"model.freeze_through=bn1"})));
  EXPECT_TRUE(run.saved_tensors(12) == unbroken.saved_tensors(12));
  EXPECT_TRUE(succeeded(run.eval()));
}

TEST(FineTune, AnyModelStartsFromACheckpointsFile) {
  const SmallRun first;
  const SmallRun second;
  ASSERT_TRUE(succeeded(first.train()));
  ASSERT_TRUE(
      succeeded(second.train({text("model.weights={}", first.checkpoint(12)), "model.freeze_through=features"})));
  EXPECT_TRUE(read_file(first.checkpoint(12) / "model.safetensors") ==
              read_file(second.checkpoint(12) / "model.safetensors"));
}

TEST(FineTune, MistakesNameTheirKey) {
  const PretrainedRun run;
  EXPECT_TRUE(failed(run.finetune("resnet", {"model.freeze_through=layer5"}), 2,
                     "model.freeze_through: the model has no part 'layer5'. Its parts are conv1, bn1, layer1, layer2"));
  EXPECT_TRUE(failed(run.finetune("resnet", {"model.layers=20"}), 2, "model.layers"));
  EXPECT_TRUE(
      failed(run.finetune("resnet", {"model.layers=50"}), 2, "model.weights: the file fits only 77 of the 265"));
  EXPECT_TRUE(failed(run.train({"data.train.augment.aspect=1.3"}), 2, "augment.aspect: shapes the window of `crop`"));
}

}  // namespace
}  // namespace tessera::test
