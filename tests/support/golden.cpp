#include <nlohmann/json.hpp>

#include <tessera/core/autograd.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

GoldenCase read_case(const SafetensorsFile& file, const std::string& name, const nlohmann::json& json, Device device) {
  GoldenCase golden;
  for (const auto& [key, value] : json.items()) {
    if (value.is_string()) {
      golden.words[key] = value;
    } else {
      golden.attributes[key] = value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
    }
  }
  const std::string prefix = name + "/in/";
  for (const auto& [key, entry] : file.entries()) {
    if (!key.starts_with(prefix)) continue;
    const Tensor input = file.read(key).to(device);
    golden.inputs[key.substr(prefix.size())] = input.set_requires_grad(is_floating(input.dtype()));
  }
  return golden;
}

}  // namespace

int check_golden(const std::string& op, Device device,
                 const std::function<std::vector<Tensor>(const GoldenCase&)>& compute) {
  const SafetensorsFile file(source_path("tests/golden/golden.safetensors"));
  int cases = 0;
  for (const auto& [name, description] : file.metadata()) {
    const auto json = nlohmann::json::parse(description);
    if (json.at("op") != op) continue;
    SCOPED_TRACE(name);
    ++cases;
    const GoldenCase golden = read_case(file, name, json, device);
    const std::vector<Tensor> outputs = compute(golden);
    std::vector<Tensor> cotangents;
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_TRUE(close(outputs[i], file.read(text("{}/out/{}", name, i)), 1e-9));
      cotangents.push_back(file.read(text("{}/cot/{}", name, i)));
    }
    const Tensor objective = zeros({});
    record({objective}, outputs, {}, [&](Backward& b) {
      for (size_t i = 0; i < cotangents.size(); ++i) b.give(i, cotangents[i]);
    });
    objective.backward();
    for (const auto& [key, input] : golden.inputs) {
      if (!input.requires_grad()) continue;
      const Tensor gradient = input.grad().defined() ? input.grad() : zeros_like(input);
      EXPECT_TRUE(close(gradient, file.read(text("{}/grad/{}", name, key)), 1e-9)) << key;
    }
  }
  return cases;
}

}  // namespace tessera::test
