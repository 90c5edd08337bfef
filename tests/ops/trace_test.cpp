#include <tessera/core/trace.h>
#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using Function = std::function<Tensor(const Tensor&)>;

TEST(Trace, ListsTheOperatorsThatWereCalledAndNotTheirParts) {
  const Tensor weight = ones({5, 12});
  const Trace found = trace([&](const Tensor& x) { return softmax(linear(flatten(x.detach(), 1), weight), 1); }, {3, 4},
                            {{"fc.weight", weight}, {"unused", zeros({2})}});

  const std::vector<Trace::Operation> expected{
      {"reshape", {0}, {}, 1}, {"linear", {1, 2, Trace::absent}, {}, 3}, {"softmax", {3}, {{"axis", 1}}, 4}};
  EXPECT_EQ(found.operations, expected);
  EXPECT_EQ(found.result, 4);
  ASSERT_EQ(found.values.size(), 5);
  EXPECT_EQ(found.values[0].shape, (Shape{Trace::varying, 3, 4}));
  EXPECT_EQ(found.values[1].shape, (Shape{Trace::varying, 12}));
  EXPECT_EQ(found.values[2].name, "fc.weight");
  EXPECT_TRUE(same(found.values[2].constant, weight));
  EXPECT_FALSE(tracing());
}

TEST(Trace, RefusesWhatItWouldGetWrong) {
  const Tensor buffer = zeros({4});
  const auto overwritten = [](const Tensor& tensor, const Tensor& source) {
    tensor.copy_from(source);
    return tensor;
  };
  const std::vector<std::pair<Function, std::string>> cases{
      {[](const Tensor& x) { return relu(topk(x, 2).values); }, "no traced operator gave it"},
      {[](const Tensor& x) { return x.as_strided({x.size(0), 2}, {4, 2}); }, "the result, float32["},
      {[](const Tensor& x) { return x + randn({4}); }, "an input of 'add', float32[4]"},
      {[&](const Tensor& x) { return overwritten(relu(x), x) * 2; }, "changed in place"},
      {[&](const Tensor& x) { return x + overwritten(buffer, mean(x, {0})); }, "changed in place"},
      {[](const Tensor& x) { return sum(x).item() > 1e9 ? x : relu(x); }, "reading a tensor's values"},
      {[](const Tensor& x) { return x * *x.data<float>(); }, "from 'multiply' on"},
      {[](const Tensor& x) { return relu(x) / static_cast<double>(x.size(0)); }, "from 'divide' on"},
      {[](const Tensor& x) { return x.size(0) > 2 ? relu(x) : x; }, "depends on the size"},
  };
  for (const auto& [function, message] : cases) {
    EXPECT_TRUE(throws([&, &call = function] { trace(call, {4}, {{"buffer", buffer}}); }, message));
    EXPECT_FALSE(tracing());
  }
}

}  // namespace
}  // namespace tessera::test
