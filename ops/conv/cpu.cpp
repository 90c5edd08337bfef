// A convolution is im2col and a GEMM: of patches, [pixels, window * channels], with the filters. The patches of a whole
// batch would be many times its size, so each thread unfolds a tile that stays in its cache and multiplies at once.
#include <algorithm>
#include <memory>
#include <vector>

#include <tessera/core/kernel/cpu.h>
#include <tessera/ops/conv/kernels.h>
#include <tessera/ops/matmul/kernels.h>

namespace tessera::kernel {
namespace {

constexpr int64_t tile_bytes = 128 << 10;
constexpr int64_t least_tile_pixels = 96;  // below which packing the filters would dominate a product

template <class T>
class CpuConvolution {
 public:
  explicit CpuConvolution(const Convolution& conv)
      : c_(conv),
        x_(static_cast<T*>(conv.x)),
        w_(static_cast<T*>(conv.w)),
        y_(static_cast<T*>(conv.y)),
        patch_(conv.window[0] * conv.window[1] * conv.channels),
        image_pixels_(conv.output[0] * conv.output[1]),
        pixels_(conv.images * image_pixels_),
        tile_(std::clamp<int64_t>(tile_bytes / sizeof(T) / patch_ / 16 * 16, least_tile_pixels, 1024)) {}

  void run() const {
    if (c_.pass == ConvPass::output) output();
    if (c_.pass == ConvPass::input_gradient) input_gradient();
    if (c_.pass == ConvPass::filter_gradient) filter_gradient();
  }

 private:
  void output() const {
    std::vector<T> transposed(patch_ * c_.filters);  // the layout that BLAS reads fastest
    for (int64_t filter = 0; filter < c_.filters; ++filter) {
      for (int64_t i = 0; i < patch_; ++i) transposed[i * c_.filters + filter] = w_[filter * patch_ + i];
    }
    parallel_for(pixels_, tile_, [&](int64_t begin, int64_t end) {
      multiply_serially({end - begin, c_.filters, patch_, {patch_}, {c_.filters}, {c_.filters}}, unfold(begin, end),
                        transposed.data(), y_ + begin * c_.filters);
    });
  }

  /// Patches overlap within an image, so a thread takes whole images.
  void input_gradient() const {
    const int64_t image_size = c_.input[0] * c_.input[1] * c_.channels;
    parallel_for(c_.images, tile_ / image_pixels_, [&](int64_t first, int64_t last) {
      std::fill(x_ + first * image_size, x_ + last * image_size, 0);
      in_tiles(first * image_pixels_, last * image_pixels_, [&](int64_t begin, int64_t end) {
        multiply_serially({end - begin, patch_, c_.filters, {c_.filters}, {patch_}, {patch_}}, y_ + begin * c_.filters,
                          w_, scratch());
        fold(begin, end);
      });
    });
  }

  /// A fixed number of partial sums, whatever the thread count, which are then added in order.
  void filter_gradient() const {
    const int64_t size = c_.filters * patch_;
    const int64_t share = round_up(divide_up(pixels_, 16), tile_);
    const int64_t parts = divide_up(pixels_, share);
    const auto partials = std::make_unique_for_overwrite<T[]>(parts * size);
    parallel_for(pixels_, share, [&](int64_t first, int64_t last) {
      in_tiles(first, last, [&](int64_t begin, int64_t end) {
        const MatrixLayout transposed{.leading = c_.filters, .transposed = true};
        multiply_serially({c_.filters, patch_, end - begin, transposed, {patch_}, {patch_}, begin > first},
                          y_ + begin * c_.filters, unfold(begin, end), partials.get() + first / share * size);
      });
    });
    parallel_for(size, on_cpu::grain, [&](int64_t begin, int64_t end) {
      std::fill(w_ + begin, w_ + end, 0);
      for (int64_t part = 0; part < parts; ++part) add(w_ + begin, partials.get() + part * size + begin, end - begin);
    });
  }

  void in_tiles(int64_t first, int64_t last, const auto& visit) const {
    for (int64_t begin = first; begin < last; begin += tile_) visit(begin, std::min(begin + tile_, last));
  }

  T* scratch() const {
    thread_local std::vector<Pack<T, 16>> buffer;
    buffer.resize(std::max<size_t>(buffer.size(), divide_up(tile_ * patch_, 16)));
    return buffer.data()->lanes;
  }

  /// Calls `inside(offset in x, offset in the tile, count)` on each run of the patches of the output pixels
  /// [begin, end) that lies in the image, and `outside(offset in the tile, count)` on each run of padding.
  void for_each_run(int64_t begin, int64_t end, const auto& inside, const auto& outside) const {
    const Convolution c = c_;
    const int64_t row_length = c.window[1] * c.channels;
    int64_t image = begin / image_pixels_;
    int64_t row = begin % image_pixels_ / c.output[1];
    int64_t column = begin % c.output[1];
    for (int64_t at = 0, last = (end - begin) * patch_; at < last;) {
      const int64_t left = column * c.stride[1] - c.padding[1];
      const bool whole_rows = c.dilation[1] == 1 && left >= 0 && left + c.window[1] <= c.input[1];
      for (int64_t i = 0; i < c.window[0]; ++i, at += row_length) {
        const int64_t y = row * c.stride[0] - c.padding[0] + i * c.dilation[0];
        const int64_t start = ((image * c.input[0] + y) * c.input[1] + left) * c.channels;
        if (y < 0 || y >= c.input[0]) {
          outside(at, row_length);
        } else if (whole_rows) {
          inside(start, at, row_length);
        } else {
          for (int64_t j = 0; j < c.window[1]; ++j) {
            const int64_t x = left + j * c.dilation[1];
            x < 0 || x >= c.input[1] ? outside(at + j * c.channels, c.channels)
                                     : inside(start + (x - left) * c.channels, at + j * c.channels, c.channels);
          }
        }
      }
      if (++column < c.output[1]) continue;
      column = 0;
      if (++row < c.output[0]) continue;
      row = 0;
      ++image;
    }
  }

  /// Runs are short, so whole packs inline beat a call to memcpy.
  static void in_packs(int64_t count, const auto& visit) {
    int64_t i = 0;
    for (; i + pack_width <= count; i += pack_width) {
      TESSERA_EACH_LANE
      for (int lane = 0; lane < pack_width; ++lane) visit(i + lane);
    }
    for (int lane = 0; lane < pack_width - 1 && i < count; ++lane) visit(i++);
  }

  static void add(T* to, const T* from, int64_t count) {
    in_packs(count, [=](int64_t i) { to[i] += from[i]; });
  }

  const T* unfold(int64_t first, int64_t last) const {
    T* tile = scratch();
    const auto copy = [tile, x = x_](int64_t from, int64_t to, int64_t count) {
      in_packs(count, [=](int64_t i) { tile[to + i] = x[from + i]; });
    };
    const auto zero = [tile](int64_t to, int64_t count) { in_packs(count, [=](int64_t i) { tile[to + i] = 0; }); };
    on_cpu::run_piece([&](int64_t begin, int64_t end) { for_each_run(begin, end, copy, zero); }, first, last);
    return tile;
  }

  void fold(int64_t first, int64_t last) const {
    const auto spread = [tile = scratch(), x = x_](int64_t to, int64_t from, int64_t count) {
      add(x + to, tile + from, count);
    };
    on_cpu::run_piece([&](int64_t begin, int64_t end) { for_each_run(begin, end, spread, [](int64_t, int64_t) {}); },
                      first, last);
  }

  Convolution c_;
  T* x_;
  T* w_;
  T* y_;
  int64_t patch_;
  int64_t image_pixels_;
  int64_t pixels_;
  int64_t tile_;
};

}  // namespace

void convolve_on_cpu(const Convolution& conv) {
  conv.dtype == DType::float64 ? CpuConvolution<double>(conv).run() : CpuConvolution<float>(conv).run();
}

}  // namespace tessera::kernel
