// Random chains of views, against a model that has no strides: a list that says which element of the base lies where.
#include <algorithm>
#include <numeric>
#include <random>

#include <tessera/ops/ops.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using Index = std::vector<int64_t>;

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  /// From `low` to `high` inclusive, and the same with any standard library.
  int64_t roll(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }

  /// Now and then with an empty axis, or one that is longer than a vector register.
  Shape shape() {
    Shape sizes(roll(0, 4));
    for (int64_t& size : sizes) size = roll(0, 24) == 0 ? 0 : roll(1, 4);
    if (!sizes.empty() && roll(0, 3) == 0) sizes.back() = roll(8, 33);
    return sizes;
  }

  Axes order(int64_t rank) {
    Axes axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    for (int64_t axis = 1; axis < rank; ++axis) std::swap(axes[axis], axes[roll(0, axis)]);
    return axes;
  }

 private:
  std::mt19937 engine_;
};

struct Model {
  Shape shape;
  std::vector<int64_t> sources;  ///< In row-major order.

  /// Leading entries that the shape has no axis for are ignored, and so are those of an axis of one element.
  int64_t at(const Index& index) const {
    int64_t place = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      place = place * shape[axis] + (shape[axis] == 1 ? 0 : index[index.size() - shape.size() + axis]);
    }
    return sources.at(place);
  }

  /// Of `sizes`, with the element that `origin` names for each index.
  Model rearranged(const Shape& sizes, const std::function<Index(Index)>& origin = std::identity()) const {
    Model result{sizes};
    Index index(sizes.size());
    for (int64_t left = element_count(sizes); left > 0; --left) {
      result.sources.push_back(at(origin(index)));
      for (size_t axis = sizes.size(); axis-- > 0;) {
        if (++index[axis] < sizes[axis]) break;
        index[axis] = 0;
      }
    }
    return result;
  }
};

/// A base that holds 0, 1, 2 and so on, so that each element of a view tells where it came from.
struct View {
  View(const Shape& shape, Device device)
      : base(arange(element_count(shape), device).to(DType::float64).set_requires_grad()),
        tensor(reshape(base, shape)),
        model{shape, arange(element_count(shape)).to_vector<int64_t>()} {}

  void permute_by(const Axes& order) {
    Shape sizes;
    for (const int64_t axis : order) sizes.push_back(model.shape[axis]);
    tensor = permute(tensor, order);
    model = model.rearranged(sizes, [&](const Index& index) {
      Index origin(index.size());
      for (auto place = index.begin(); const int64_t axis : order) origin[axis] = *place++;
      return origin;
    });
  }

  void slice_by(int64_t axis, int64_t begin, int64_t end, int64_t step) {
    const int64_t size = model.shape[axis];
    const int64_t first = begin < 0 ? std::max<int64_t>(begin + size, 0) : begin;
    Shape sizes = model.shape;
    sizes[axis] = 0;
    for (int64_t place = first; place < size && place < (end < 0 ? end + size : end); place += step) ++sizes[axis];
    tensor = slice(tensor, axis, begin, end, step);
    model = model.rearranged(sizes, [&](Index index) {
      index[axis] = first + step * index[axis];
      return index;
    });
  }

  /// Changes the view in a way that keeps its elements in the base's memory, each at most once.
  void narrow(Dice& dice) {
    const int64_t rank = tensor.rank();
    const int64_t choice = rank == 0 ? 0 : dice.roll(0, 3);
    const int64_t axis = dice.roll(0, std::max<int64_t>(rank - 1, 0));
    if (choice == 0 && rank < 5) {
      tensor = unsqueeze(tensor, axis);
      model.shape.insert(model.shape.begin() + axis, 1);
    } else if (choice == 1 && model.shape[axis] == 1) {
      tensor = squeeze(tensor, axis - rank);
      model.shape.erase(model.shape.begin() + axis);
    } else if (choice == 2) {
      const int64_t size = model.shape[axis];
      const int64_t begin = dice.roll(0, size / 2) - dice.roll(0, 1) * (size + 1);
      const int64_t end = dice.roll(0, 3) == 0 ? -1 : dice.roll(size / 2, size + 2);
      slice_by(axis, begin, end, dice.roll(1, 3));
    } else {
      permute_by(dice.order(rank));
    }
  }

  /// The same, or in a way that repeats or copies them.
  void change(Dice& dice) {
    const int64_t choice = dice.roll(0, 5);
    if (choice == 0) {
      Shape sizes = model.shape;
      for (int64_t& size : sizes) size = size == 1 ? dice.roll(1, 3) : size;
      if (sizes.size() < 5) sizes.insert(sizes.begin(), 2);
      tensor = expand(tensor, sizes);
      model = model.rearranged(sizes);
    } else if (choice == 1) {
      std::ranges::reverse(model.shape);
      tensor = reshape(tensor, model.shape);
    } else {
      narrow(dice);
    }
  }

  Tensor base;
  Tensor tensor;
  Model model;
};

/// Broadcasts to `whole`, and lies in memory in a random order, with gaps.
View operand_for(const Shape& whole, Dice& dice, Device device) {
  Shape shape(whole.begin() + dice.roll(0, 1) * dice.roll(0, std::ssize(whole)), whole.end());
  for (int64_t& size : shape) size = dice.roll(0, 2) == 0 ? 1 : size;
  const Axes order = dice.order(std::ssize(shape));
  Shape stored(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) stored[order[axis]] = shape[axis] * dice.roll(1, 2);
  View view(stored, device);
  view.permute_by(order);
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (view.model.shape[axis] != shape[axis]) view.slice_by(axis, 1, 2 * shape[axis], 2);
  }
  return view;
}

/// The gradient of `view`'s base, if each element that `model` lists receives its entry of `weights`.
::testing::AssertionResult has_gradient(const View& view, const Model& model, const std::vector<int64_t>& weights) {
  std::vector<double> expected(view.base.numel());
  for (size_t i = 0; i < weights.size(); ++i) expected[model.sources[i]] += static_cast<double>(weights[i]);
  return same(view.base.grad(), doubles(expected));
}

void for_each_seed(const std::function<void(Dice&)>& trial) {
  for (int seed = 0; seed < 400 && !::testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(text("seed {}", seed));
    Dice dice(seed);
    trial(dice);
  }
}

TESSERA_DEVICE_SUITE(Properties);

TEST_P(Properties, ViewsReadTheirElementsAndSendGradientsBackToThem) {
  for_each_seed([&](Dice& dice) {
    View view(dice.shape(), device());
    for (int64_t left = dice.roll(1, 6); left > 0; --left) view.change(dice);
    const Tensor expected = from_values(view.model.sources, view.model.shape);
    for (const Tensor& read : {view.tensor, view.tensor.contiguous(), view.tensor.clone(), view.tensor.channels_last(),
                               view.tensor.to(DType::float32)}) {
      EXPECT_TRUE(same(read.detach(), expected));
    }
    EXPECT_TRUE(same(sum(view.tensor.detach()), sum(expected)));

    const Tensor weights = reshape(arange(expected.numel(), device()) + 1, expected.shape());
    view.tensor.backward(weights.to(DType::float64));
    EXPECT_TRUE(has_gradient(view, view.model, weights.to_vector<int64_t>()));
  });
}

TEST_P(Properties, WritingThroughAViewChangesItsElementsAndNoOthers) {
  for_each_seed([&](Dice& dice) {
    View view(dice.shape(), device());
    for (int64_t left = dice.roll(1, 6); left > 0; --left) view.narrow(dice);
    const View source = operand_for(view.model.shape, dice, device());
    const Model spread = source.model.rearranged(view.model.shape);
    std::vector<int64_t> expected = view.base.to_vector<int64_t>();
    for (size_t i = 0; i < spread.sources.size(); ++i) expected[view.model.sources[i]] = spread.sources[i];
    view.tensor.detach().copy_from(source.tensor.detach());
    EXPECT_EQ(view.base.to_vector<int64_t>(), expected);
  });
}

TEST_P(Properties, BroadcastingPairsElementsAndSumsTheirGradients) {
  for_each_seed([&](Dice& dice) {
    const Shape whole = dice.shape();
    const View a = operand_for(whole, dice, device());
    const View b = operand_for(whole, dice, device());
    Shape shape(whole.end() - std::max(a.tensor.rank(), b.tensor.rank()), whole.end());
    for (int64_t axis = -1; axis >= -std::ssize(shape); --axis) {
      const auto repeats = [&](const Tensor& x) { return -axis > x.rank() || x.size(axis) == 1; };
      if (repeats(a.tensor) && repeats(b.tensor)) shape.end()[axis] = 1;
    }
    const Model left = a.model.rearranged(shape);
    const Model right = b.model.rearranged(shape);
    const auto paired = [&](const auto& combine) {
      std::vector<int64_t> values(left.sources.size());
      std::ranges::transform(left.sources, right.sources, values.begin(), combine);
      return from_values(values, shape);
    };

    const Tensor product = a.tensor * b.tensor;
    EXPECT_TRUE(same(product.detach(), paired(std::multiplies())));
    EXPECT_TRUE(same((a.tensor - b.tensor).detach(), paired(std::minus())));
    EXPECT_TRUE(same(where(a.tensor < b.tensor, a.tensor, b.tensor).detach(), paired(std::ranges::min)));
    sum(product).backward();
    EXPECT_TRUE(has_gradient(a, left, right.sources));
    EXPECT_TRUE(has_gradient(b, right, left.sources));
  });
}

}  // namespace
}  // namespace tessera::test
