#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tessera/core/device.h>
#include <tessera/core/dtype.h>
#include <tessera/core/error.h>
#include <tessera/core/shape.h>

namespace tessera {

struct TensorOptions {
  DType dtype = DType::float32;
  Device device = Device::cpu();
};

namespace autograd {
struct Variable;
}

class Tensor;

/// What the operator that wrote a tensor found out on its way, and left for the next one.
struct Remark {
  virtual ~Remark() = default;
};

/// "float32[2, 3] on cpu".
std::string to_string(const Tensor& tensor);

/// A handle on strided elements. Copies of the handle share the elements and the gradient, so `const` protects the
/// handle and not what it points to. A default-constructed tensor is undefined, and stands for "none".
class Tensor {
 public:
  Tensor() = default;
  /// Presents `memory`, which must span every element. Its deleter runs when the last view of it is gone.
  Tensor(std::shared_ptr<void> memory, Shape shape, Strides strides, TensorOptions options);

  bool defined() const { return state_ != nullptr; }
  const Shape& shape() const;
  const Strides& strides() const;
  int64_t rank() const { return std::ssize(shape()); }
  int64_t size(int64_t axis) const { return shape()[resolve_axis("size", axis, shape())]; }
  int64_t numel() const { return element_count(shape()); }
  int64_t nbytes() const { return numel() * size_of(dtype()); }
  TensorOptions options() const;
  DType dtype() const { return options().dtype; }
  Device device() const { return options().device; }

  /// Whether the elements lie row-major without gaps.
  bool is_contiguous() const;
  /// Whether they lie without gaps or repeats, in any order of the axes.
  bool is_dense() const;

  /// The address of the first element, on the tensor's device; null if the tensor is undefined.
  void* raw() const;
  template <class T>
  T* data() const {
    if (defined()) require(dtype() == dtype_of<T>(), "data: asked for {} from {}", dtype_of<T>(), *this);
    return static_cast<T*>(raw());
  }

  /// These return the tensor itself if it is already as asked, else a copy. Gradients flow through them.
  Tensor to(Device device) const;
  Tensor to(DType dtype) const;
  Tensor contiguous() const;
  Tensor channels_last() const;
  Tensor with_strides(const Strides& strides) const;
  /// Always a copy.
  Tensor clone() const;

  /// The same elements, outside autograd.
  Tensor detach() const;
  /// Another view of the same memory, outside autograd, that starts `offset` elements after this one.
  Tensor as_strided(Shape shape, Strides strides, int64_t offset = 0) const;

  /// Overwrites the elements with `source`, which is broadcast, converted and moved as needed.
  void copy_from(const Tensor& source) const;
  void fill(double value) const;
  /// Counts the changes in place to the memory, through any view. Code that writes through `data` calls `mark_changed`.
  int64_t version() const;
  void mark_changed() const;

  /// The elements in row-major order, converted to `T`. Waits for the device.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor host = read_on_host(dtype_of<T>());
    return std::vector<T>(host.data<T>(), host.data<T>() + host.numel());
  }
  /// The only element.
  template <class T = double>
  T item() const {
    require(numel() == 1, "item: needs one element, but got {}", *this);
    return to_vector<T>().front();
  }

  /// Makes this a leaf whose gradient `backward` accumulates.
  Tensor set_requires_grad(bool on = true) const;
  bool requires_grad() const;
  /// A leaf's gradient; undefined if nothing has reached it since `zero_grad`.
  Tensor grad() const;
  void zero_grad() const;
  /// Adds to every leaf's gradient, and frees the recorded operations. A tensor of one element needs no `gradient`.
  void backward(const Tensor& gradient = {}) const;

  /// For autograd: the tensor's place in the recorded operations (null if it has none), and whether no other handle
  /// can see its memory.
  std::shared_ptr<autograd::Variable>& variable() const;
  bool is_sole_owner() const;

  /// For operators: the remark on the memory, which the views from the same element share. It lapses when the memory
  /// changes, or may have: if its address is taken before the remark is first read, or at the edge of a graph.
  void leave_remark(std::shared_ptr<const Remark> remark) const;
  const Remark* remark() const;

 private:
  struct State;
  State& state() const;
  Tensor read_on_host(DType dtype) const;

  std::shared_ptr<State> state_;
};

/// Uninitialised elements.
Tensor empty(const Shape& shape, TensorOptions options = {});
Tensor empty_strided(const Shape& shape, const Strides& strides, TensorOptions options = {});
/// Dense, with `model`'s shape, order of axes in memory, type and device.
Tensor empty_like(const Tensor& model);
Tensor empty_like(const Tensor& model, DType dtype);
/// Host memory that `copy_async` can move to `target` while the host goes on.
Tensor empty_pinned(const Shape& shape, DType dtype, Device target);

Tensor full(const Shape& shape, double value, TensorOptions options = {});
inline Tensor zeros(const Shape& shape, TensorOptions options = {}) { return full(shape, 0, options); }
inline Tensor ones(const Shape& shape, TensorOptions options = {}) { return full(shape, 1, options); }
Tensor zeros_like(const Tensor& model);
/// 0, 1, ..., count - 1, as int64.
Tensor arange(int64_t count, Device device = Device::cpu());

/// A CPU tensor with a copy of `values`, in row-major order.
template <class T>
Tensor from_values(const std::vector<T>& values, const Shape& shape) {
  require(std::ssize(values) == element_count(shape), "from_values: {} values do not fill the shape {}", values.size(),
          shape);
  const Tensor tensor = empty(shape, {.dtype = dtype_of<T>()});
  std::copy(values.begin(), values.end(), tensor.data<T>());
  return tensor;
}

template <class T>
Tensor from_values(const std::vector<T>& values) {
  return from_values(values, {std::ssize(values)});
}

}  // namespace tessera
