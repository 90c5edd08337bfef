#include <map>

#include <tessera/core/threads.h>
#include <tessera/ops/ops.h>

#include "ops/table.h"
#include "support/support.h"

namespace tessera::test {
namespace {

/// The cases, by operator.
const std::map<std::string, Table>& operators() {
  static const auto all = [] {
    Table table;
    for (const auto& add :
         {add_elementwise_cases, add_shape_cases, add_reduction_cases, add_product_cases, add_normalisation_cases,
          add_pool_cases, add_encoding_cases, add_discounted_cases, add_token_cases, add_transformer_cases}) {
      add(table);
    }
    std::map<std::string, Table> named;
    for (const OperatorCase& row : table) named[row.name].push_back(row);
    return named;
  }();
  return all;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& [name, rows] : operators()) names.push_back(name);
  return names;
}

Tensors draw(const OperatorCase& row) {
  manual_seed(7);
  Tensors values;
  for (const Input& input : row.inputs) {
    const Tensor unit = rand(input.shape, {DType::float64});
    const Tensor scaled = unit * (input.high - input.low);
    values.push_back(input.kind == Input::flag      ? unit < 0.5
                     : input.kind == Input::integer ? scaled.to(DType::int64) + input.low
                                                    : scaled + input.low);
  }
  return values;
}

/// The same values with the axes reversed in memory, gaps between the elements, and an odd address.
Tensor scattered(const Tensor& x) {
  Strides strides = contiguous_strides({x.shape().rbegin(), x.shape().rend()});
  std::reverse(strides.begin(), strides.end());
  for (int64_t& stride : strides) stride *= 2;
  const Tensor view = zeros({2 * x.numel() + 1}, x.options()).as_strided(x.shape(), strides, 1);
  view.copy_from(x);
  return view;
}

/// The output, then the gradient of each floating input for a fixed cotangent. Each input is used twice, so that the
/// gradient is both written and added.
Tensors run(const OperatorCase& row, const Tensors& values, TensorOptions options, bool strided) {
  Tensors inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    const Input::Kind kind = row.inputs[i].kind;
    const DType dtype = kind == Input::real        ? options.dtype
                        : kind == Input::statistic ? wide(options.dtype)
                                                   : values[i].dtype();
    const Tensor input = values[i].to(dtype).to(options.device);
    inputs.push_back((strided ? scattered(input) : input.clone()).set_requires_grad(is_floating(dtype)));
  }
  Tensors results{row.compute(inputs)};
  if (!results[0].requires_grad()) return results;

  manual_seed(8);
  const Tensor cotangent = randn(results[0].shape()).to(DType::bfloat16).to(results[0].dtype()).to(options.device);
  results[0].backward(strided ? scattered(cotangent) : cotangent);
  row.compute(inputs).backward(cotangent);
  for (const Tensor& input : inputs) {
    if (input.requires_grad()) results.push_back(input.grad().defined() ? input.grad() / 2 : zeros_like(input));
  }
  return results;
}

Tensor expected_output(const OperatorCase& row, const Tensors& values) {
  Arrays arrays;
  for (const Tensor& value : values) arrays.push_back({value.shape(), value.to_vector<double>()});
  const Array expected = row.expected(arrays);
  return from_values(expected.values, expected.shape);
}

Tensors rounded(Tensors values, DType dtype, double scale = 1) {
  for (Tensor& value : values)
    value = is_floating(value.dtype()) ? (value * scale).to(dtype).to(DType::float64) : value;
  return values;
}

class Operators : public ::testing::TestWithParam<std::string> {
 protected:
  static void for_each_case(const std::function<void(const OperatorCase&, const Tensors&)>& check) {
    for (const OperatorCase& row : operators().at(GetParam())) {
      std::string shapes;
      for (const Input& input : row.inputs) shapes += to_string(input.shape);
      SCOPED_TRACE(shapes);
      check(row, draw(row));
    }
  }

  /// Every type and layout on `device`, against float64 on the CPU.
  static void compare_types(Device device) {
    for_each_case([&](const OperatorCase& row, const Tensors& drawn) {
      const Tensors values = rounded(drawn, DType::bfloat16);
      const Tensors expected = run(row, values, {DType::float64}, false);
      const std::pair<DType, double> types[] = {
          {DType::float64, 1e-12}, {DType::float32, 1e-5}, {DType::bfloat16, 0.016}};
      for (const bool strided : {false, true}) {
        for (const auto& [dtype, tolerance] : types) {
          const Tensors actual = run(row, values, {dtype, device}, strided);
          ASSERT_EQ(actual.size(), expected.size());
          for (size_t i = 0; i < actual.size(); ++i) {
            EXPECT_TRUE(close(actual[i], expected[i], tolerance)) << "result " << i << (strided ? ", strided" : "");
          }
        }
        if (!row.takes_integers) continue;
        const Tensors whole = rounded(drawn, DType::int64, 20);
        for (const DType dtype : {DType::int32, DType::int64}) {
          EXPECT_TRUE(same(run(row, whole, {dtype, device}, strided)[0], expected_output(row, whole)));
        }
      }
    });
  }
};

TEST_P(Operators, ValuesMatchPlainLoops) {
  for_each_case([](const OperatorCase& row, const Tensors& values) {
    EXPECT_TRUE(close(row.compute(values), expected_output(row, values), 1e-12));
  });
}

TEST_P(Operators, GradientsMatchFiniteDifferences) {
  for_each_case([](const OperatorCase& row, const Tensors& values) {
    const Tensors results = run(row, values, {DType::float64}, false);
    ASSERT_EQ(results.size() > 1, is_floating(results[0].dtype()));
    manual_seed(8);
    const Tensor cotangent = randn(results[0].shape()).to(DType::bfloat16).to(DType::float64);
    for (size_t i = 0, next = 1; i < values.size() && next < results.size(); ++i) {
      if (!is_floating(values[i].dtype())) continue;
      const Tensor direction = randn(values[i].shape(), {DType::float64});
      const auto moved = [&](double distance) {
        Tensors inputs = values;
        inputs[i] = values[i] + distance * direction;
        return row.compute(inputs);
      };
      const Tensor slope = sum((moved(1e-7) - moved(-1e-7)) * cotangent) / 2e-7;
      EXPECT_TRUE(close(sum(results[next++] * direction), slope, 1e-6)) << "input " << i;
    }
  });
}

TEST_P(Operators, TypesAndLayoutsAgreeOnTheCpu) { compare_types(Device::cpu()); }

TEST_P(Operators, TheGpuAgreesWithTheCpu) {
  TESSERA_SKIP_WITHOUT_GPU();
  compare_types(Device::cuda());
}

TEST_P(Operators, TheThreadCountChangesNoBit) {
  const int usual = cpu_threads();
  for_each_case([](const OperatorCase& row, const Tensors& values) {
    set_cpu_threads(1);
    const Tensors alone = run(row, values, {}, false);
    set_cpu_threads(3);
    const Tensors shared = run(row, values, {}, false);
    for (size_t i = 0; i < alone.size(); ++i) EXPECT_TRUE(same(shared[i], alone[i]));
  });
  set_cpu_threads(usual);
}

INSTANTIATE_TEST_SUITE_P(Table, Operators, ::testing::ValuesIn(operator_names()),
                         [](const auto& run) { return run.param; });

}  // namespace
}  // namespace tessera::test
