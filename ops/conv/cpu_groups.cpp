// With many groups, as in a depthwise convolution, each group's product is too small for a GEMM. So the group becomes
// the innermost axis of all three tensors, and every multiply-add is a vector across the groups.
#include <algorithm>
#include <vector>

#include <tessera/core/kernel/cpu.h>
#include <tessera/ops/conv/kernels.h>

namespace tessera::kernel {
namespace {

/// Memory [count, groups, each], seen as [count, each, groups]. It is a copy unless `each` is 1.
template <class T>
class GroupsInnermost {
 public:
  GroupsInnermost(void* original, int64_t count, int64_t groups, int64_t each)
      : original_(static_cast<T*>(original)),
        count_(count),
        groups_(groups),
        each_(each),
        copy_(each == 1 ? 0 : size()) {}

  int64_t size() const { return count_ * groups_ * each_; }
  T* data() { return copy_.empty() ? original_ : copy_.data(); }
  void fetch() { turn(original_, data(), groups_, each_); }
  void put_back() { turn(data(), original_, each_, groups_); }

 private:
  void turn(const T* from, T* to, int64_t rows, int64_t columns) const {
    if (from == to) return;
    parallel_for(count_, on_cpu::grain / (rows * columns), [&](int64_t begin, int64_t end) {
      for (int64_t at = begin * rows * columns; at < end * rows * columns; at += rows * columns) {
        for (int64_t column = 0; column < columns; ++column) {
          for (int64_t row = 0; row < rows; ++row) to[at + column * rows + row] = from[at + row * columns + column];
        }
      }
    });
  }

  T* original_;
  int64_t count_;
  int64_t groups_;
  int64_t each_;
  std::vector<T> copy_;
};

/// Whichever of the three the pass computes gains the products of the other two, for a range of images.
template <class T>
struct GroupProducts {
  Convolution c;
  T* x;
  T* w;
  T* y;

  void operator()(int64_t first, int64_t last) const {
    const int64_t pixels = c.output[0] * c.output[1];
    for (int64_t pixel = first * pixels; pixel < last * pixels; ++pixel) {
      const int64_t image = pixel / pixels;
      const int64_t top = pixel % pixels / c.output[1] * c.stride[0] - c.padding[0];
      const int64_t left = pixel % c.output[1] * c.stride[1] - c.padding[1];
      for (int64_t i = 0; i < c.window[0]; ++i) {
        for (int64_t j = 0; j < c.window[1]; ++j) {
          const int64_t row = top + i * c.dilation[0];
          const int64_t column = left + j * c.dilation[1];
          if (row < 0 || row >= c.input[0] || column < 0 || column >= c.input[1]) continue;
          multiply_tap(x + ((image * c.input[0] + row) * c.input[1] + column) * c.channels,
                       w + (i * c.window[1] + j) * c.channels, y + pixel * c.filters);
        }
      }
    }
  }

  void multiply_tap(T* inputs, T* weights, T* outputs) const {
    for (T* output = outputs; output < outputs + c.filters; output += c.groups) {
      for (int64_t channel = 0; channel < c.channels; channel += c.groups) {
        if (c.pass == ConvPass::output) multiply_add(output, inputs + channel, weights + channel);
        if (c.pass == ConvPass::input_gradient) multiply_add(inputs + channel, output, weights + channel);
        if (c.pass == ConvPass::filter_gradient) multiply_add(weights + channel, inputs + channel, output);
      }
      weights += c.window[0] * c.window[1] * c.channels;
    }
  }

  void multiply_add(T* to, const T* a, const T* b) const {
    on_cpu::Team{}.each(c.groups, [=](int64_t group) { to[group] += a[group] * b[group]; });
  }
};

template <class T>
void convolve_groups(const Convolution& c) {
  const int64_t channels = c.channels / c.groups;
  const int64_t filters = c.filters / c.groups;
  GroupsInnermost<T> x(c.x, c.images * c.input[0] * c.input[1], c.groups, channels);
  GroupsInnermost<T> w(c.w, 1, c.groups, filters * c.window[0] * c.window[1] * channels);
  GroupsInnermost<T> y(c.y, c.images * c.output[0] * c.output[1], c.groups, filters);
  GroupsInnermost<T>& result = c.pass == ConvPass::output ? y : c.pass == ConvPass::input_gradient ? x : w;
  for (GroupsInnermost<T>* tensor : {&x, &w, &y}) {
    if (tensor != &result) tensor->fetch();
  }
  std::fill_n(result.data(), result.size(), 0);

  // Threads take whole images. The filters' gradient has a fixed number of partial sums, which are added in order.
  const bool partial = &result == &w;
  const int64_t share = partial ? divide_up(c.images, 16) : 1;
  std::vector<T> partials(partial ? divide_up(c.images, share) * w.size() : 0);
  parallel_for(c.images, share, [&](int64_t first, int64_t last) {
    T* weights = partial ? partials.data() + first / share * w.size() : w.data();
    on_cpu::run_piece(GroupProducts<T>{c, x.data(), weights, y.data()}, first, last);
  });
  for (size_t i = 0; i < partials.size(); ++i) w.data()[i % w.size()] += partials[i];
  result.put_back();
}

}  // namespace

void convolve_groups_on_cpu(const Convolution& conv) {
  conv.dtype == DType::float64 ? convolve_groups<double>(conv) : convolve_groups<float>(conv);
}

}  // namespace tessera::kernel
