// What the sections of a run's config come to: schedules, parameter groups, the head and the device.
#include <cmath>
#include <numbers>

#include <tessera/core/log.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/recipe/devices.h>

#include "support/log_scope.h"
#include "train/support/small_run.h"

namespace tessera {
namespace {

template <class Options>
Options from_yaml(const std::string& yaml) {
  Options options;
  config::read(config::parse_yaml(yaml, {}), options);
  return options;
}

TEST(Schedule, CosineRisesInALineAndFallsToZero) {
  const auto schedule = from_yaml<Schedule>("{type: cosine, warmup: 0.05}");
  for (int64_t step = 1; step <= 936; ++step) {
    const double done = step / 936.0;
    const double expected = done < 0.05 ? done / 0.05 : (1 + std::cos(std::numbers::pi * (done - 0.05) / 0.95)) / 2;
    EXPECT_NEAR(schedule.factor(step, 936), expected, 1e-15) << step;
  }
}

TEST(Schedule, EachTypeHasItsShape) {
  const std::pair<std::string, std::vector<double>> shapes[] = {
      {"constant", {1, 1, 1, 1}},
      {"{type: constant, warmup: 2}", {0.5, 1, 1, 1}},
      {"{type: cosine, warmup: 4}", {0.25, 0.5, 0.75, 1}},
      {"{type: cosine, warmup: 8}", {0.125, 0.25, 0.375, 0.5}},
      {"{type: cosine, warmup: 0.5, floor: 0.2}", {0.5, 1, 0.6, 0.2}},
      {"poly", {0.75, 0.5, 0.25, 0}},
      {"{type: poly, power: 2, warmup: 0.5}", {0.5, 1, 0.25, 0}},
      {"{type: step, milestones: [0.5, 0.75], factor: 0.5}", {1, 1, 0.5, 0.25}},
  };
  for (const auto& [yaml, factors] : shapes) {
    const auto schedule = from_yaml<Schedule>(yaml);
    for (int64_t step = 1; step <= 4; ++step) EXPECT_NEAR(schedule.factor(step, 4), factors[step - 1], 1e-15) << yaml;
  }
}

TEST(ParameterGroups, TheFirstMatchCounts) {
  const nn::IResNet network({.widths = {4}, .depths = {1}, .embedding = 4, .size = {4, 4}});
  const auto optimizer = from_yaml<OptimizerConfig>(
      "groups: [{match: fc.*, lr_scale: 10}, {match: ['*.bias', prelu.*], weight_decay: 0}]");
  const std::vector<nn::ParameterGroup> groups = group_parameters(network, optimizer);
  ASSERT_EQ(groups.size(), 3);
  EXPECT_EQ(groups[0].lr_scale, 10);
  EXPECT_EQ(groups[1].weight_decay, 0);
  EXPECT_FALSE(groups[2].weight_decay);

  std::map<std::string, size_t> group_of;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const auto& named : groups[i].parameters) EXPECT_TRUE(group_of.emplace(named.name, i).second);
  }
  EXPECT_EQ(group_of.size(), network.parameters().size());
  EXPECT_EQ(group_of.at("fc.bias"), 0);
  EXPECT_EQ(group_of.at("layer1.0.bn1.bias"), 1);
  EXPECT_EQ(group_of.at("prelu.weight"), 1);
  EXPECT_EQ(group_of.at("conv1.weight"), 2);
}

TEST(HeadConfig, FillsTheClassifiersOptions) {
  const HeadOptions head = from_yaml<HeadConfig>("{margin: 0, cos_margin: 0.4, label_smoothing: 0.1, workspace: 1GiB}")
                               .classifier_options()
                               .head;
  EXPECT_EQ(head.kind, HeadKind::arcface);
  EXPECT_EQ(head.cos_margin, 0.4);
  EXPECT_EQ(head.label_smoothing, 0.1);
  EXPECT_EQ(head.workspace, 1 << 30);
  EXPECT_FALSE(from_yaml<HeadConfig>("{type: fc, use_bias: false}").classifier_options().use_bias);
}

TEST(Compute, AutoTakesAUsableGpuAndWarnsOfAnOldOne) {
  std::string log;
  const test::LogScope scope(log);
  const TensorOptions with_gpu = choose_compute({}, {.devices = 1});
  const TensorOptions without = choose_compute({}, {.obstacle = "no driver"});
  const TensorOptions with_old = choose_compute({}, {.obstacle = "it is sm_75", .too_old = true});

  EXPECT_TRUE(with_gpu.device.is_cuda());
  EXPECT_EQ(with_gpu.dtype, DType::bfloat16);
  EXPECT_EQ(without.dtype, DType::float32);
  EXPECT_FALSE(with_old.device.is_cuda());
  EXPECT_EQ(log, "using the CPU, because the GPU is not usable: it is sm_75");
  EXPECT_FALSE(choose_compute({}, {.obstacle = "a mismatch", .faulty = true}).device.is_cuda());
  EXPECT_TRUE(log.ends_with("the GPU is not usable: a mismatch"));
  EXPECT_TRUE(
      test::throws<InputError>([] { choose_compute({.device = DeviceChoice::cuda}, {.obstacle = "no driver"}); },
                               "no GPU is usable: no driver"));
}

TEST(Configs, EveryShippedRecipeIsValid) {
  int count = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test::source_path("configs"))) {
    EXPECT_EQ(load_run_config(entry.path()).output.path, "runs" / entry.path().stem());
    ++count;
  }
  EXPECT_GE(count, 3);
}

TEST(Configs, TheReferencePageIsCurrent) {
  EXPECT_EQ(test::run_command({"reference"}).output, test::read_file(test::source_path("docs/config.md")))
      << "Refresh it with: tessera reference > docs/config.md";
}

}  // namespace
}  // namespace tessera
