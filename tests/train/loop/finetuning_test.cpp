// What a recipe for fine-tuning adds to a run: rates by depth, a frozen start, a moving average and patience.
#include <algorithm>

#include <tessera/nn/models/vit.h>
#include <tessera/ops/ops.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/recipe/run_config.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Recipes);

Words small_vit() { return {"model={type: vit, width: 8, depth: 2, heads: 2, patch: 4, embedding: 8}"}; }

Words every_step() { return {"train.checkpoint_every=1", "train.keep_checkpoints=99"}; }

TensorMap weights_at(const SmallRun& run, int64_t step, const std::string& file = "model") {
  return load_safetensors(run.checkpoint(step) / (file + ".safetensors"));
}

/// Each parameter's rate and decay, where -1 is the optimiser's own decay.
std::map<std::string, std::pair<double, double>> rules_under(const Words& overrides) {
  const RunConfig config = load_run_config(SmallRun().config(), small_vit() + overrides);
  const Learner learner({config, config.open_training_set(), {}, {}});
  std::map<std::string, std::pair<double, double>> rules;
  for (const nn::ParameterGroup& group : group_parameters(learner.module(), config.optimizer)) {
    for (const nn::NamedParameter& named : group.parameters) {
      EXPECT_TRUE(rules.try_emplace(named.name, group.lr_scale, group.weight_decay.value_or(-1)).second);
    }
  }
  EXPECT_EQ(rules.size(), learner.module().parameters().size());
  return rules;
}

TEST(ParameterGroups, RatesFallFromTheBackbonesEndToItsStem) {
  auto rules = rules_under({"optimizer.layer_decay=0.5", "optimizer.backbone_lr_scale=0.25",
                            "optimizer.groups=[{match: '*.bias', lr_scale: 3}]"});
  EXPECT_EQ(rules["head.weight"].first, 1);
  EXPECT_EQ(rules["model.projection.weight"].first, 1);
  EXPECT_EQ(rules["model.norm.weight"].first, 0.25);
  EXPECT_EQ(rules["model.blocks.1.mlp.fc1.weight"].first, 0.125);
  EXPECT_EQ(rules["model.blocks.0.attn.qkv.weight"].first, 0.0625);
  EXPECT_EQ(rules["model.blocks.0.attn.qkv.bias"].first, 0.1875);
  EXPECT_EQ(rules["model.pos_embed"].first, 0.03125);
  EXPECT_TRUE(failed(SmallRun().train({"model=mlp", "optimizer.layer_decay=0.5"}), 2, "declares its layers"));
}

TEST(ParameterGroups, NormsAndBiasesKeepOnlyAGroupsDecay) {
  auto rules = rules_under(
      {"optimizer.decay_norms_and_biases=false", "optimizer.groups=[{match: 'model.features.*', weight_decay: 0.5}]"});
  EXPECT_EQ(rules["model.norm.weight"].second, 0);
  EXPECT_EQ(rules["model.blocks.1.mlp.fc1.bias"].second, 0);
  EXPECT_EQ(rules["model.blocks.1.mlp.fc1.weight"].second, -1);
  EXPECT_EQ(rules["head.weight"].second, -1);
  EXPECT_EQ(rules["model.features.bias"].second, 0.5);
}

TEST_P(Recipes, TheBackboneLearnsOnlyAfterItsFrozenShare) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(
      run.train(small_vit() + every_step() + Words{"model.freeze_for=0.5", "model.freeze_through=patch_embed"})));
  const auto moves = [&](const std::string& name, int64_t from, int64_t to) {
    return !close(weights_at(run, from).at(name), weights_at(run, to).at(name), 0);
  };
  EXPECT_TRUE(moves("model.projection.weight", 1, 2));
  EXPECT_FALSE(moves("model.blocks.0.attn.qkv.weight", 1, 6));
  EXPECT_TRUE(moves("model.blocks.0.attn.qkv.weight", 6, 7));
  EXPECT_FALSE(moves("model.patch_embed.proj.weight", 1, 12));
  EXPECT_TRUE(succeeded(SmallRun(device()).train({"model.freeze_for=5"})));  // an iResNet is all backbone
}

TEST(FrozenStart, IsNotRepeatedByALongerRun) {
  const SmallRun run;
  const Words recipe{"schedule={type: constant, warmup: 0}", "model.freeze_for=0.5"};
  ASSERT_TRUE(succeeded(run.train(recipe)));
  EXPECT_TRUE(failed(run.train(recipe + Words{"train.steps=30"}), 2, "model.freeze_for is a share"));
  EXPECT_TRUE(succeeded(run.train(recipe + Words{"train.steps=24"})));
}

TEST_P(Recipes, TheAverageFollowsTheWeightsAndLeavesThemAlone) {
  const SmallRun plain(device());
  const SmallRun averaged(device());
  ASSERT_TRUE(succeeded(plain.train(every_step())));
  ASSERT_TRUE(succeeded(averaged.train(every_step() + Words{"train.average=0.45", "eval.every=5"})));
  EXPECT_EQ(averaged.logged("loss"), plain.logged("loss"));

  for (const std::string name : {"model.conv1.weight", "model.bn1.running_var"}) {
    Tensor expected = weights_at(averaged, 1).at(name);
    for (int64_t done = 1; done < 12; ++done) {
      const double decay = std::min(0.45, (1. + done) / (10. + done));
      expected = decay * expected + (1 - decay) * weights_at(plain, done + 1).at(name);
    }
    EXPECT_TRUE(close(weights_at(averaged, 12).at(name), expected, 1e-6));
    EXPECT_TRUE(close(weights_at(averaged, 12, "optimizer").at(name + ".live"), weights_at(plain, 12).at(name), 0));
  }
}

TEST_P(Recipes, TrainingEvaluatesTheAverageThatItSaves) {
  const SmallRun plain(device());
  const SmallRun averaged(device());
  const Words recipe{"eval.metrics=map", "schedule=constant"};
  ASSERT_TRUE(succeeded(plain.train(recipe)));
  ASSERT_TRUE(succeeded(averaged.train(recipe + Words{"train.average=0.9"})));
  const double map = averaged.logged("map", Split::eval).back();
  EXPECT_NE(map, plain.logged("map", Split::eval).back());
  EXPECT_TRUE(contains(averaged.eval().output, text("\"map\":{}", map)));
}

TEST_P(Recipes, AVitResumesBitForBitOnBothSidesOfTheThaw) {
  const Words recipe = small_vit() + Words{"model.stochastic_depth=0.5",
                                           "model.checkpoint_activations=true",
                                           "model.freeze_for=5",
                                           "train.average=0.9",
                                           "eval.every=2",
                                           "optimizer={type: adamw, layer_decay: 0.7}",
                                           "data.train.augment={rotate: 20, erase: 0.5}"};
  const SmallRun whole(device());
  const SmallRun parts(device());
  ASSERT_TRUE(succeeded(whole.train(recipe)));
  for (const int stop : {3, 5, 8, 12})
    ASSERT_TRUE(succeeded(parts.train(recipe + Words{text("train.stop_at={}", stop)})));
  EXPECT_EQ(parts.logged("loss"), whole.logged("loss"));
  EXPECT_EQ(parts.saved_tensors(12), whole.saved_tensors(12));
}

/// Without batch norm and at a rate of 0, every evaluation gives the first one's figure.
Words stagnant() { return {"model=mlp", "optimizer.lr=0", "eval.best=top1", "eval.every=2"}; }

TEST(Patience, EndsARunWhoseFigureHasStalled) {
  const SmallRun run;
  const Outcome outcome = run.train(stagnant() + Words{"eval.patience=2"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(contains(outcome.log, "Finished at step 6 of 12: top1 did not get better in 2 evaluations"));
  EXPECT_EQ(run.saved_steps(), (std::vector<int64_t>{2, 6}));

  ASSERT_TRUE(succeeded(run.train(stagnant() + Words{"eval.patience=2"})));
  EXPECT_EQ(run.logged("loss").size(), 6);
  ASSERT_TRUE(succeeded(run.train(stagnant() + Words{"eval.patience=4"})));
  EXPECT_EQ(run.logged("loss").size(), 10);
}

TEST(Patience, IsCountedAcrossRestarts) {
  const SmallRun run;
  for (const int stop : {2, 3, 4, 4, 7, 12}) {
    ASSERT_TRUE(succeeded(run.train(stagnant() + Words{"eval.patience=3", text("train.stop_at={}", stop)})));
  }
  EXPECT_EQ(run.logged("loss").size(), 8);
}

TEST(Patience, NeedsAFigureAndEvaluations) {
  EXPECT_TRUE(failed(SmallRun().train({"eval.patience=2", "eval.every=2"}), 2, "needs eval.best"));
  EXPECT_TRUE(failed(SmallRun().train({"eval.patience=2", "eval.best=top1"}), 2, "needs eval.every"));
}

}  // namespace
}  // namespace tessera::test
