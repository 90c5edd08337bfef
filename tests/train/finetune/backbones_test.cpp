// Tiny networks as their libraries save them, against what those compute. See tests/golden/make_backbones.py.
#include <cmath>
#include <numeric>

#include <tessera/ops/ops.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/finetune/names.h>
#include <tessera/train/finetune/weights.h>
#include <tessera/train/recipe/run_config.h>

#include "support/log_scope.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(PublishedNetworks);

Tensor pattern(const std::string& name, const Shape& shape) {
  const int64_t key = std::accumulate(name.begin(), name.end(), int64_t{0});
  std::vector<double> values(element_count(shape));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = static_cast<double>((7 * i * i + (31 + i) * key) % 1009) / 1009 - 0.5;
  }
  return from_values(values, shape);
}

Tensor first_value(const std::string& name, const Shape& shape) {
  if (shape.size() == 1) return pattern(name, shape) + (name.ends_with("bias") ? 0 : 1);
  return pattern(name, shape) * 4 / std::sqrt(element_count({shape.begin() + 1, shape.end()}));
}

Shape shape_in(const config::Node& list) {
  Shape shape;
  for (const config::Node& size : list.children) shape.push_back(std::stoll(size.value));
  return shape;
}

/// Writes the case as a hub's folder, and reads a config that names it and little else.
RunConfig config_of(const std::string& json, const TensorMap& weights, const TemporaryFolder& folder) {
  const config::Node entry = config::parse_yaml(json, {});
  const size_t first = json.find('{', 1);
  folder.write("config.json", json.substr(first, json.find(",\"keys\"") - first));
  save_safetensors(folder.path() / "model.safetensors", weights);
  return load_run_config(folder.write("run.yaml", text("data: {{train: synthetic}}\nmodel: {{weights: {}, {}}}",
                                                       folder.path(), entry.find("keys")->value)));
}

TEST_P(PublishedNetworks, GiveTheirLibrariesOutputsAndGradients) {
  const SafetensorsFile golden(source_path("tests/golden/backbones.safetensors"));
  EXPECT_EQ(golden.metadata().size(), 14);
  for (const auto& [label, json] : golden.metadata()) {
    SCOPED_TRACE(label);
    const LogScope quiet({});
    const config::Node entry = config::parse_yaml(json, {});
    TensorMap weights;
    for (const config::Node& tensor : entry.find("shapes")->children) {
      weights[tensor.name] = first_value(tensor.name, shape_in(tensor));
    }
    const TemporaryFolder folder;
    const RunConfig config = config_of(json, weights, folder);
    const Shape size = shape_in(*entry.find("size"));
    const Model model = config.model({.input = {.shape = {3, size[0], size[1]}}});
    nn::Layer& network = *model.network;
    network.to({DType::float64, device()});
    load_weights(network, config.model.weights, {.model_type = config.model.type, .exact = true});

    manual_seed(0);
    const Tensor output = network((4 * pattern("images", {3, 3, size[0], size[1]})).to(device()));
    EXPECT_TRUE(close(output, golden.read(label + "/output"), 1e-10));
    output.backward(pattern("output", output.shape()).to(device()));

    // Under the library's names again, as an export would write them.
    TensorMap gradients;
    for (const auto& [name, parameter] : network.named_parameters())
      gradients[name] = parameter.grad().to(Device::cpu());
    TensorShapes shapes;
    for (const auto& [name, tensor] : weights) shapes[name] = tensor.shape();
    gradients = with_names_of(with_own_names(shapes).naming, gradients);
    const std::vector<double> expected = golden.read(label + "/gradients").to_vector<double>();
    size_t index = 0;
    for (const auto& [name, shape] : shapes) {
      const double product = expected[index++];
      if (name.starts_with("pooler.") || contains(name, ".running_")) continue;
      const std::string written = label == "clip" && !name.starts_with("vision_model.") ? "vision_model." + name : name;
      ASSERT_EQ(gradients.at(written).shape(), shape) << name;
      EXPECT_TRUE(close(sum(gradients.at(written) * pattern(name, shape)), doubles({product}, {}), 1e-8)) << name;
    }
  }
}

}  // namespace
}  // namespace tessera::test
