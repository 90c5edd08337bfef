// A row of the operator table, and the plain arrays in which its expected values are worked out.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tessera/core/tensor.h>

namespace tessera::test {

using Index = std::vector<int64_t>;

/// Row-major doubles.
struct Array {
  Shape shape;
  std::vector<double> values;

  /// Broadcasts: extra leading positions, and those along axes of one element, are ignored.
  double operator()(const Index& index) const;
};

/// Calls `visit` on every index of `shape`, in row-major order.
void each_index(const Shape& shape, const std::function<void(const Index&)>& visit);
Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element);
/// The sum of `term` over every index of `shape`.
double total(const Shape& shape, const std::function<double(const Index&)>& term);

struct Input {
  enum Kind {
    real,       ///< Uniform in [low, high), in the type under test.
    statistic,  ///< The same, but float32 when the type under test is bfloat16.
    integer,    ///< int64 in [low, high).
    flag        ///< bool
  };

  Shape shape;
  double low = -2;
  double high = 2;
  Kind kind = real;
};

using Tensors = std::vector<Tensor>;
using Arrays = std::vector<Array>;

struct OperatorCase {
  std::string name;
  std::vector<Input> inputs;
  std::function<Tensor(const Tensors&)> compute;
  std::function<Array(const Arrays&)> expected;
  bool takes_integers = false;
};

}  // namespace tessera::test
