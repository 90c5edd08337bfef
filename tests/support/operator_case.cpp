#include "support/operator_case.h"

namespace tessera::test {

double Array::operator()(const Index& index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
  }
  return values.at(offset);
}

void each_index(const Shape& shape, const std::function<void(const Index&)>& visit) {
  Index index(shape.size());
  for (int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      if (++index[axis] < shape[axis]) break;
      index[axis] = 0;
    }
  }
}

Array tabulate(const Shape& shape, const std::function<double(const Index&)>& element) {
  Array array{shape};
  each_index(shape, [&](const Index& index) { array.values.push_back(element(index)); });
  return array;
}

double total(const Shape& shape, const std::function<double(const Index&)>& term) {
  double sum = 0;
  each_index(shape, [&](const Index& index) { sum += term(index); });
  return sum;
}

}  // namespace tessera::test
