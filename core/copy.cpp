#include <cstring>

#include <tessera/core/autograd.h>
#include <tessera/core/copy.h>
#include <tessera/core/copy_kernels.h>
#include <tessera/core/driver.h>
#include <tessera/core/graph.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/stream.h>
#include <tessera/core/trace.h>

namespace tessera {
namespace {

bool bytewise_alike(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && a.is_dense() &&
         same_layout(a.shape(), a.strides(), b.strides());
}

/// Whether writing `to` element by element could change parts of `from` that are still to be read.
bool overlaps(const Tensor& to, const Tensor& from) {
  if (bytewise_alike(to, from) && to.raw() == from.raw()) return false;
  const auto begin = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.raw()); };
  const auto end = [&](const Tensor& tensor) {
    int64_t last = 0;
    for (int64_t axis = 0; axis < tensor.rank(); ++axis) last += (tensor.size(axis) - 1) * tensor.strides()[axis];
    return begin(tensor) + (last + 1) * size_of(tensor.dtype());
  };
  return begin(to) < end(from) && begin(from) < end(to);
}

void store_on_one_device(const Destination& destination, const Tensor& source) {
  const Tensor& to = destination.tensor;
  const auto walk = kernel::make_walk<2>(
      to.shape(), {to.strides(), broadcast_strides("copy", source.shape(), source.strides(), to.shape())});
  dispatch(to.dtype(), [&]<class To>() {
    dispatch(source.dtype(), [&]<class From>() {
      kernel::for_each_element(to.device(), walk,
                               kernel::Copy<To, From>{to.data<To>(), source.data<From>(), destination.add});
    });
  });
}

void transfer(const Tensor& to, const Tensor& from) {
  require_host_access("copying between devices");
  if (from.device().is_cuda() && to.device().is_cuda()) synchronize(from.device());
  copy_async(to, from);
  synchronize(to.device().is_cuda() ? to.device() : from.device());
}

/// A copy that gradients flow through.
Tensor copy_into(const Tensor& target, const Tensor& source) {
  if (tracing()) return traced("copy", {source}, {}, [&] { return copy_into(target, source); });
  store({target}, source);
  if (is_floating(target.dtype())) record({target}, {source}, {}, [](Backward& b) { b.give(0, b.grad(0)); });
  return target;
}

void require_writable(const Tensor& tensor, std::string_view operation) {
  require(!tensor.requires_grad() || !grad_enabled(),
          "{}: {} requires a gradient, so it can be changed in place only under NoGrad", operation, tensor);
}

}  // namespace

void store(const Destination& destination, const Tensor& source) {
  if (!destination.wanted()) return;
  const Tensor& to = destination.tensor;
  broadcast_strides("copy", source.shape(), source.strides(), to.shape());
  if (to.numel() == 0) return;
  for (int64_t axis = 0; axis < to.rank(); ++axis) {
    require(to.size(axis) == 1 || to.strides()[axis] != 0, "copy: {} repeats its elements along axis {}", to, axis);
  }

  const NoGrad no_grad;
  if (to.device() == source.device()) {
    store_on_one_device(destination, overlaps(to, source) ? source.clone() : source);
  } else if (!destination.add && bytewise_alike(to, source)) {
    transfer(to, source);
  } else {
    const Tensor dense = source.is_dense() ? source : source.clone();
    const Tensor arrived = empty_strided(dense.shape(), dense.strides(), {dense.dtype(), to.device()});
    transfer(arrived, dense);
    store_on_one_device(destination, arrived);
  }
  to.mark_changed();
}

void copy_async(const Tensor& to, const Tensor& from) {
  require(bytewise_alike(to, from), "copy_async: {} and {} must share a type, a shape and a dense layout", to, from);
  const Device device = to.device().is_cuda() ? to.device() : from.device();
  if (device.is_cuda()) {
    driver(device).copy(to.raw(), from.raw(), to.nbytes(), current_stream(device).native());
  } else {
    std::memmove(to.raw(), from.raw(), to.nbytes());
  }
  to.mark_changed();
}

Tensor Tensor::to(Device device) const {
  if (device == this->device()) return *this;
  return copy_into(empty_strided(shape(), dense_strides_like(shape(), strides()), {dtype(), device}), *this);
}

Tensor Tensor::to(DType dtype) const {
  return dtype == this->dtype() ? *this : copy_into(empty_like(*this, dtype), *this);
}

Tensor Tensor::contiguous() const { return with_strides(contiguous_strides(shape())); }
Tensor Tensor::channels_last() const { return with_strides(channels_last_strides(shape())); }

Tensor Tensor::with_strides(const Strides& strides) const {
  require(std::ssize(strides) == rank(), "with_strides: the strides {} do not match {}", strides, *this);
  if (same_layout(shape(), this->strides(), strides)) return *this;
  return copy_into(empty_strided(shape(), strides, options()), *this);
}

Tensor Tensor::clone() const { return copy_into(empty_like(*this), *this); }

void Tensor::copy_from(const Tensor& source) const {
  require_writable(*this, "copy_from");
  store({*this}, source);
}

void Tensor::fill(double value) const {
  require_writable(*this, "fill");
  dispatch(dtype(), [&]<class T>() {
    kernel::for_each_element(device(), kernel::make_walk<1>(shape(), {strides()}),
                             kernel::Fill<T>{data<T>(), static_cast<T>(static_cast<Wide<T>>(value))});
  });
  mark_changed();
}

Tensor Tensor::read_on_host(DType dtype) const {
  require_host_access("reading a tensor's values");
  const Tensor host = empty(shape(), {.dtype = dtype});
  store({host}, *this);
  return host;
}

Tensor full(const Shape& shape, double value, TensorOptions options) {
  const Tensor tensor = empty(shape, options);
  tensor.fill(value);
  return tensor;
}

Tensor zeros_like(const Tensor& model) {
  const Tensor tensor = empty_like(model);
  tensor.fill(0);
  return tensor;
}

Tensor arange(int64_t count, Device device) {
  const Tensor tensor = empty({count}, {DType::int64, device});
  kernel::for_each_index(device, count, kernel::Count{tensor.data<int64_t>()});
  return tensor;
}

}  // namespace tessera
