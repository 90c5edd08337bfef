#include <tessera/ops/ops.h>

namespace ts = tessera;

int main() try {
  const ts::Tensor x =
      ts::from_values(std::vector<double>{1, 2, 3, 4}, {2, 2}).to(ts::Device::cpu()).set_requires_grad();
  ts::sum(ts::matmul(x, x)).backward();
  return x.grad().to_vector<double>() == std::vector<double>{7, 11, 9, 13} ? 0 : 1;
} catch (...) {
  return 1;
}
