// Weights as a model hub gives them: finding them, what they supply to a config, and what is refused.
#include <cstdlib>

#include <tessera/nn/models/resnet.h>
#include <tessera/nn/models/vit.h>
#include <tessera/ops/ops.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/finetune/names.h>
#include <tessera/train/inference/saved_run.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

TESSERA_DEVICE_SUITE(HubWeights);

constexpr char dinov2_json[] = R"({"model_type": "dinov2", "num_attention_heads": 2, "layer_norm_eps": 1e-04})";
constexpr char preprocessor_json[] = R"({"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]})";

TensorMap tiny_dinov2() {
  manual_seed(1);
  const nn::Vit network(
      {.block = {.width = 8, .heads = 2, .mlp_width = 16, .layer_scale = 1}, .depth = 3, .patch = 2, .grid = {3, 3}});
  return with_names_of(Naming::transformers, network.state());
}

TensorMap tiny_resnet(int64_t layers = 18) {
  nn::ResNetOptions options = nn::resnet_options(layers);
  options.width = 2;
  return nn::ResNet(options, 5).state();
}

TensorMap prefixed(const std::string& prefix, const TensorMap& tensors) {
  TensorMap renamed;
  for (const auto& [name, tensor] : tensors) renamed[prefix + name] = tensor;
  return renamed;
}

/// A small run in colour, and a folder of weights for it.
struct HubRun : SmallRun {
  explicit HubRun(Device device = Device::cpu(), const fs::path& below = "hub")
      : SmallRun(device), folder(scratch().path() / below) {
    put(tiny_dinov2(), dinov2_json);
    scratch().write(folder / "preprocessor_config.json", preprocessor_json);
  }

  void put(const TensorMap& tensors, const std::string& json = "") const {
    fs::remove_all(folder);
    fs::create_directories(folder);
    save_safetensors(folder / "model.safetensors", tensors);
    if (!json.empty()) scratch().write(folder / "config.json", json);
  }

  Words keys(const std::string& type) const {
    return {"data.channels=3", text("model={{type: {}, weights: {}, embedding: 0}}", type, folder)};
  }
  Outcome finetune(const Words& overrides = {}, const std::string& type = "vit") const {
    return train(keys(type) + overrides);
  }
  Outcome judge(const Words& overrides = {}, const std::string& type = "vit") const {
    return run_command(Words{"eval", config(), "eval.metrics=map"} + keys(type) + overrides);
  }
  Tensor embedding(const Words& overrides = {}) const {
    const SavedRun saved(config(), {.overrides = keys("vit") + overrides});
    return embedding_by(saved);
  }
  static Tensor embedding_by(const SavedRun& saved) {
    manual_seed(2);
    return saved.embed((rand({2, 3, 8, 8}) * 255).to(DType::uint8));
  }
  std::string stored(const std::string& key) const {
    return config::all_keys(SavedRun(output()).config().resolved).at(key);
  }

  fs::path folder;
};

TEST(Hub, TheFilesBesideTheWeightsSupplyWhatTheConfigLeavesOpen) {
  const HubRun run;
  const Outcome outcome = run.finetune({"train.steps=1"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_FALSE(contains(outcome.log, "warning"));
  for (const auto& [key, value] : {std::pair{"model.heads", "2"},
                                   {"model.depth", "3"},
                                   {"model.eps", "0.0001"},
                                   {"model.grid", "[3, 3]"},
                                   {"model.layer_scale", "true"},
                                   {"model.names", "transformers"},
                                   {"data.std", "[0.229, 0.224, 0.225]"}}) {
    EXPECT_EQ(run.stored(key), value);
  }
}

TEST(Hub, AConfigThatSaysOtherwiseHasItsWayWithAWarning) {
  const HubRun run;
  const Outcome outcome = run.finetune(
      {"train.steps=1", "data.mean=0.5", "model.heads=4", "model.layer_scale=yes", "data.std=[0.229,0.224,0.2251]"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(
      outcome.log, text("warning: data.mean is [0.5], but the weights '{}' have [0.485, 0.456, 0.406]", run.folder)));
  EXPECT_TRUE(contains(outcome.log, "warning: model.heads is 4, but"));
  EXPECT_FALSE(contains(outcome.log, "data.std is"));
  EXPECT_FALSE(contains(outcome.log, "layer_scale is"));
  EXPECT_EQ(run.stored("model.heads"), "4");
}

TEST(Hub, WhatIsOnlyGuessedIsSaid) {
  const HubRun run;
  run.put(tiny_dinov2());
  const Outcome outcome = run.judge();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "it is taken to have 1 heads"));
  EXPECT_TRUE(contains(outcome.log, "says how its pixels were normalised"));
  EXPECT_FALSE(contains(run.judge({"model.heads=2", "data.mean=0.5"}).log, "warning"));
}

TEST_P(HubWeights, AResumedRunKeepsWhatItStoredBitForBit) {
  const Words recipe{"model.stochastic_depth=0.5", "model.embedding=4"};
  const HubRun unbroken(device());
  const HubRun run(device());
  ASSERT_TRUE(succeeded(unbroken.finetune(recipe)));
  const Words checkpointed = recipe + Words{"model.checkpoint_activations=true"};
  ASSERT_TRUE(succeeded(run.finetune(checkpointed + Words{"train.stop_at=3"})));
  run.scratch().write(run.folder / "preprocessor_config.json", R"({"do_normalize": false})");
  ASSERT_TRUE(succeeded(run.finetune(checkpointed + Words{"train.stop_at=7"})));
  fs::remove_all(run.folder);
  EXPECT_TRUE(failed(run.finetune(checkpointed + Words{"model.heads=4"}), 2, "model.heads was 2 and is now 4"));
  ASSERT_TRUE(succeeded(run.finetune(checkpointed)));
  EXPECT_TRUE(run.saved_tensors(12) == unbroken.saved_tensors(12));
  EXPECT_EQ(run.logged("loss"), unbroken.logged("loss"));

  for (const fs::path& start : {run.output(), run.checkpoint(12)}) {
    const TemporaryFolder next;
    EXPECT_TRUE(succeeded(run.finetune({"train.steps=1", text("output={}/run", next.path()),
                                        text("train.init_from={}", start), "model.embedding=4"})));
  }
}

TEST(Hub, ANameIsLookedUpInTheCacheAlone) {
  const HubRun run(Device::cpu(), "cache/models--maker--tiny.v2/snapshots/0123abc");
  const Tensor expected = run.embedding();
  ASSERT_EQ(setenv("HF_HUB_CACHE", (run.scratch().path() / "cache").c_str(), 1), 0);
  EXPECT_TRUE(failed(run.judge({"model.weights=maker/tiny.v2", "model.depth=1", "model.patch=4"}), 2,
                     "hf download maker/tiny.v2"));
  run.scratch().write("cache/models--maker--tiny.v2/refs/main", "0123abc");
  EXPECT_TRUE(same(run.embedding({"model.weights=maker/tiny.v2"}), expected));
  ASSERT_TRUE(succeeded(run.finetune({"model.weights=maker/tiny.v2", "train.stop_at=1"})));
  const Outcome resumed = run.finetune({"model.weights=maker/tiny.v2", "train.stop_at=2"});
  EXPECT_TRUE(succeeded(resumed));
  EXPECT_FALSE(contains(resumed.log, "is not read"));
  EXPECT_TRUE(succeeded(run_command({"train", run.output() / "config.yaml", text("output={}-again", run.output())})));
  fs::rename(run.folder / "model.safetensors", run.folder / "pytorch_model.bin");
  EXPECT_TRUE(failed(run.judge({"model.weights=maker/tiny.v2"}, "resnet"), 2, "tools/convert_weights.py"));
  unsetenv("HF_HUB_CACHE");
}

TEST(Hub, ShardsGiveWhatOneFileGives) {
  const HubRun run;
  const Tensor expected = run.embedding();
  fs::remove(run.folder / "model.safetensors");
  std::array<TensorMap, 2> shards;
  std::string entries;
  for (const auto& [name, tensor] : tiny_dinov2()) {
    const size_t shard = contains(name, "key") ? 1 : 0;
    shards[shard][name] = tensor;
    entries += text(R"({}"{}": "part-{}.safetensors")", entries.empty() ? "" : ", ", name, shard);
  }
  for (const size_t shard : {0, 1}) save_safetensors(run.folder / text("part-{}.safetensors", shard), shards[shard]);
  const auto index = [&](const std::string& map) {
    run.scratch().write(run.folder / "model.safetensors.index.json", R"({"weight_map": {)" + map + "}}");
  };
  index(entries);
  EXPECT_TRUE(same(run.embedding(), expected));

  for (const auto& [map, cause] :
       {std::pair{R"("a": "part-0.safetensors")", "lists 'a' in 'part-0.safetensors', which lacks it"},
        {R"("a": "../part-0.safetensors")", "must be a file beside it"},
        {R"("a": "part-2.safetensors")", "part-2.safetensors: cannot open it"}}) {
    index(map);
    EXPECT_TRUE(failed(run.judge(), 2, cause));
  }
}

TEST(Hub, ADescriptionIsReadAsEditorsSaveItOrItsFaultIsNamed) {
  const HubRun run;
  const Tensor expected = run.embedding();
  run.scratch().write(run.folder / "config.json", text("\xEF\xBB\xBF\r\n\t{}\r\n", dinov2_json));
  EXPECT_TRUE(same(run.embedding(), expected));
  for (const auto& [json, cause] :
       {std::pair{R"({"model_type": "vit", )", "config.json: is not JSON"},
        {"[]", "config.json: is not a JSON object"},
        {R"({"model_type": "dinov2", "num_attention_heads": 3})", "model.heads: is 3, which does not divide"}}) {
    run.scratch().write(run.folder / "config.json", json);
    EXPECT_TRUE(failed(run.judge(), 2, cause));
  }
}

TEST(Hub, ADeeperFileIsRefusedOrWarnedOfWithTheSettingThatFits) {
  const HubRun run;
  EXPECT_TRUE(failed(run.judge({"model.depth=2"}), 2, "Set model.depth=3."));
  run.put(tiny_resnet(34));
  const Words shallow{"model.layers=18", "model.width=2"};
  EXPECT_TRUE(
      failed(run.judge(shallow, "resnet"), 2, "holds another architecture. The model has no place for layer1.2."));
  const Outcome trained = run.finetune(shallow + Words{"train.steps=1"}, "resnet");
  EXPECT_TRUE(succeeded(trained));
  EXPECT_TRUE(contains(trained.log, "Set model.layers=34."));
  EXPECT_TRUE(failed(run.judge({"model.depth=1", "model.patch=4"}), 2, "Set model.type=resnet."));

  run.put(tiny_resnet(34),
          R"({"architecture": "resnet34", "pretrained_cfg": {"mean": [0.4, 0.4, 0.4], "std": [1, 1, 1]}})");
  const Outcome described = run.judge({"data.mean=0.4"}, "resnet");
  EXPECT_TRUE(succeeded(described));
  EXPECT_FALSE(contains(described.log, "warning"));
}

TEST(Hub, AnArchitectureThatWeLackIsRefusedByItsName) {
  const HubRun run;
  const Words narrow{"model.layers=18", "model.width=2"};
  const auto refused = [&](const std::string& name) {
    return failed(run.judge(narrow, "resnet"), 2, text("holds the architecture {}, which Tessera lacks", name));
  };
  run.put({{"stages.0.blocks.0.conv_dw.weight", ones({4, 1, 7, 7})}});
  EXPECT_TRUE(refused("ConvNeXt"));
  EXPECT_TRUE(failed(run.finetune(narrow, "resnet"), 2, "ConvNeXt"));
  run.put({{"stem.weight", ones({4})}}, R"({"model_type": "regnet"})");
  EXPECT_TRUE(refused("'regnet'"));

  TensorMap resnet = tiny_resnet();
  run.put(resnet, R"({"architecture": "resnetblur18"})");
  EXPECT_TRUE(refused("'resnetblur18'"));
  run.put(resnet, R"({"architecture": "resnet18", "model_args": {"drop_rate": 0.1, "output_stride": 16}})");
  EXPECT_TRUE(refused("'resnet18 with output_stride=16'"));
  run.put(resnet, R"({"architecture": "resnet18", "global_pool": "max"})");
  EXPECT_TRUE(refused("'resnet18 with global_pool=max'"));
  run.put(with_names_of(Naming::transformers, resnet), R"({"model_type": "resnet", "downsample_in_bottleneck": true})");
  EXPECT_TRUE(refused("'resnet with downsample_in_bottleneck'"));
  resnet["layer1.0.se.fc1.weight"] = ones({1, 2, 1, 1});
  run.put(resnet);
  EXPECT_TRUE(refused("SE-ResNet"));
  run.put(tiny_dinov2(), R"({"model_type": "dinov2", "num_attention_heads": 2, "hidden_act": "silu"})");
  EXPECT_TRUE(failed(run.judge(), 2, "'dinov2 with silu'"));
}

TEST(Hub, TimmsImageSizeTellsTheShapeOfThePositionTable) {
  const HubRun run;
  const nn::Vit network({.block = {.width = 8, .heads = 1, .mlp_width = 16}, .depth = 1, .patch = 2, .grid = {8, 2}});
  run.put(network.state(), R"({"architecture": "vit_tiny_patch16_224", "model_args": {"img_size": [16, 4]},
                               "pretrained_cfg": {"input_size": [3, 224, 224]}})");
  EXPECT_TRUE(same(run.embedding(), run.embedding({"model.grid=[8, 2]"})));
}

TEST(Hub, AKeyChoosesBetweenNetworksThatFitEqually) {
  const HubRun run;
  const Tensor expected = run.embedding({"data.mean=0.5", "data.std=0.5"});
  TensorMap both = prefixed("teacher.", tiny_dinov2());
  for (const auto& [name, tensor] : tiny_dinov2()) both["student." + name] = tensor * 2;
  run.put(both, dinov2_json);
  EXPECT_TRUE(contains(run.judge().log, "fit equally under 'student.' and 'teacher.', and the first is taken"));
  EXPECT_FALSE(same(run.embedding(), expected));
  EXPECT_TRUE(same(run.embedding({"model.weights_prefix=teacher"}), expected));
  EXPECT_TRUE(failed(run.judge({"model.weights_prefix=teach"}), 2, "begins with model.weights_prefix, 'teach.'"));
}

TEST(Hub, AnExportHasItsSourcesNamesAndDescribesItself) {
  const HubRun run;
  ASSERT_TRUE(succeeded(run.finetune({"train.steps=2"})));
  const Tensor expected = HubRun::embedding_by(SavedRun(run.output(), {.overrides = {"device=cpu"}}));
  const fs::path file = run.scratch().path() / "tuned.safetensors";
  const Words exporting{"export", run.output(), "-o", file};
  ASSERT_TRUE(succeeded(run_command(exporting)));
  const TensorMap written = load_safetensors(file);
  EXPECT_EQ(written.size(), tiny_dinov2().size());
  for (const auto& [name, tensor] : tiny_dinov2()) EXPECT_EQ(written.at(name).shape(), tensor.shape()) << name;
  EXPECT_TRUE(same(run.embedding({text("model.weights={}", file)}), expected));

  ASSERT_TRUE(succeeded(run_command(exporting + Words{"model.names=timm"})));
  EXPECT_TRUE(load_safetensors(file).contains("blocks.2.attn.qkv.weight"));
  EXPECT_TRUE(same(run.embedding({text("model.weights={}", file)}), expected));
}

TEST(ModelKeys, MistakesNameTheirKey) {
  const SmallRun run;
  for (const auto& [model, cause] :
       {std::pair{"{type: vit}", "model.patch: is 16, but the images have only 8x8 pixels"},
        {"{type: face_vit, width: 20}", "model.heads: is 8, which does not divide model.width, 20"},
        {"{type: vit, class_token: false}", "model.pool: must be mean"},
        {"{type: vit, prefix_positions: 2}", "model.prefix_positions: is 2"},
        {"{type: resnet, learn_gem_p: true}", "model.pool: must be gem"},
        {"{type: mlp, checkpoint_activations: true}", "model.checkpoint_activations: needs a model with blocks"}}) {
    EXPECT_TRUE(failed(run.train({text("model={}", model)}), 2, cause));
  }
}

}  // namespace
}  // namespace tessera::test
