#include <atomic>

#include <tessera/core/allocator.h>
#include <tessera/core/borrow.h>
#include <tessera/core/deferred.h>
#include <tessera/core/driver.h>
#include <tessera/core/graph.h>
#include <tessera/core/tensor.h>

namespace tessera {
namespace {

/// One past the offset of the last element.
int64_t extent(const Shape& shape, const Strides& strides) {
  require(shape.size() <= max_rank, "the shape {} has more than {} axes", shape, max_rank);
  require(shape.size() == strides.size(), "the strides {} do not match the shape {}", strides, shape);
  if (element_count(shape) == 0) return 0;
  int64_t last = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    require(strides[axis] >= 0, "the strides {} cannot be negative", strides);
    last += (shape[axis] - 1) * strides[axis];
  }
  return last + 1;
}

}  // namespace

struct Tensor::State {
  /// What must be as it was for a remark to hold.
  struct Occasion {
    int64_t version = 0;
    int64_t offset = 0;
    int64_t graph_pass = 0;

    bool operator==(const Occasion&) const = default;
  };
  enum class Standing { lapsed, unread, read };

  struct Storage {
    Storage(std::shared_ptr<void> owner, int64_t count) : memory(std::move(owner)), elements(count) {}

    std::shared_ptr<void> memory;
    int64_t elements;
    std::atomic<int64_t> version = 0;
    std::shared_ptr<const Remark> remark;
    Occasion remarked;
    std::atomic<Standing> standing = Standing::lapsed;

    void settle_unread_remark(Standing as) {
      if (standing == Standing::unread) standing = as;
    }
  };

  Occasion occasion() const { return {storage->version, offset, graph_pass()}; }

  std::shared_ptr<Storage> storage;
  int64_t offset;
  Shape shape;
  Strides strides;
  TensorOptions options;
  std::shared_ptr<autograd::Variable> variable;
};

Tensor::Tensor(std::shared_ptr<void> memory, Shape shape, Strides strides, TensorOptions options) {
  auto storage = std::make_shared<State::Storage>(std::move(memory), extent(shape, strides));
  state_ = std::make_shared<State>(State{std::move(storage), 0, std::move(shape), std::move(strides), options});
}

Tensor::State& Tensor::state() const {
  require(defined(), "an undefined tensor was used");
  return *state_;
}

const Shape& Tensor::shape() const { return state().shape; }
const Strides& Tensor::strides() const { return state().strides; }
TensorOptions Tensor::options() const { return state().options; }

bool Tensor::is_contiguous() const { return same_layout(shape(), strides(), contiguous_strides(shape())); }
bool Tensor::is_dense() const { return same_layout(shape(), strides(), dense_strides_like(shape(), strides())); }

void* Tensor::raw() const {
  if (!defined()) return nullptr;
  run_deferred();
  state_->storage->settle_unread_remark(State::Standing::lapsed);
  return static_cast<char*>(state_->storage->memory.get()) + state_->offset * size_of(dtype());
}

Tensor Tensor::detach() const { return as_strided(shape(), strides()); }

Tensor Tensor::as_strided(Shape shape, Strides strides, int64_t offset) const {
  const int64_t reach = extent(shape, strides);
  const int64_t start = reach == 0 ? 0 : state().offset + offset;
  require(start >= 0 && start + reach <= state().storage->elements,
          "as_strided: shape {} with strides {} from offset {} reaches outside the memory of {}", shape, strides,
          offset, *this);
  Tensor view;
  view.state_ = std::make_shared<State>(State{state_->storage, start, std::move(shape), std::move(strides), options()});
  return view;
}

int64_t Tensor::version() const { return state().storage->version; }
void Tensor::mark_changed() const { ++state().storage->version; }

void Tensor::leave_remark(std::shared_ptr<const Remark> remark) const {
  State::Storage& storage = *state().storage;
  storage.remark = std::move(remark);
  storage.remarked = state().occasion();
  storage.standing = State::Standing::unread;
}

const Remark* Tensor::remark() const {
  State::Storage& storage = *state().storage;
  if (storage.standing == State::Standing::lapsed || storage.remarked != state().occasion()) return nullptr;
  storage.settle_unread_remark(State::Standing::read);
  return storage.remark.get();
}

std::shared_ptr<autograd::Variable>& Tensor::variable() const { return state().variable; }

bool Tensor::is_sole_owner() const {
  return state_.use_count() == 1 && state_->storage.use_count() == 1 && state_->storage->memory.use_count() == 1 &&
         std::get_deleter<GiveBack>(state_->storage->memory) == nullptr;
}

std::string to_string(const Tensor& tensor) {
  return tensor.defined() ? text("{}{} on {}", tensor.dtype(), tensor.shape(), tensor.device()) : "no tensor";
}

Tensor empty(const Shape& shape, TensorOptions options) {
  return empty_strided(shape, contiguous_strides(shape), options);
}

Tensor empty_strided(const Shape& shape, const Strides& strides, TensorOptions options) {
  return {allocate(options.device, extent(shape, strides) * size_of(options.dtype)), shape, strides, options};
}

Tensor empty_like(const Tensor& model) { return empty_like(model, model.dtype()); }

Tensor empty_like(const Tensor& model, DType dtype) {
  return empty_strided(model.shape(), dense_strides_like(model.shape(), model.strides()), {dtype, model.device()});
}

Tensor empty_pinned(const Shape& shape, DType dtype, Device target) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  if (!target.is_cuda() || bytes == 0) return empty(shape, {.dtype = dtype});
  std::shared_ptr<void> memory = driver(target).allocate(bytes, Driver::Memory::pinned);
  require<OutOfMemory>(memory != nullptr, "out of pinned host memory: asked for {}", format_bytes(bytes));
  return {std::move(memory), shape, contiguous_strides(shape), {.dtype = dtype}};
}

}  // namespace tessera
