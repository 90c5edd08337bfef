// OpenBLAS runs single-threaded, on tiles that our own threads share out. Its pool would fight ours for the cores,
// and tiles that depend on the sizes alone give the same bits at any thread count.
#include <algorithm>
#include <climits>
#include <mutex>

#include <cblas.h>

#include <tessera/core/error.h>
#include <tessera/core/kernel/geometry.h>
#include <tessera/core/threads.h>
#include <tessera/ops/matmul/kernels.h>

namespace tessera::kernel {
namespace {

/// Keeps OpenBLAS to one thread while any of our products runs. The count is the whole process's, so the last product
/// to end puts it back. An OpenMP build keeps a count for each thread as well, and there it stays at one.
class SerialBlas {
 public:
  SerialBlas() {
    const std::scoped_lock lock(mutex_);
    if (products_++ > 0) return;
    outer_threads_ = openblas_get_num_threads();
    if (outer_threads_ > 1) openblas_set_num_threads(1);
  }

  ~SerialBlas() {
    const std::scoped_lock lock(mutex_);
    if (--products_ == 0 && openblas_get_parallel() == OPENBLAS_THREAD) openblas_set_num_threads(outer_threads_);
  }

  SerialBlas(const SerialBlas&) = delete;
  SerialBlas& operator=(const SerialBlas&) = delete;

 private:
  static inline std::mutex mutex_;
  static inline int products_ = 0;
  static inline int outer_threads_ = 1;
};

template <class T>
void multiply_in_tiles(const Product& whole, const T* a, const T* b, T* c) {
  const bool large = whole.batch * whole.m * whole.n >= int64_t{16} * 256 * 256;
  const int64_t height = large ? 256 : 64;
  const int64_t width = large ? 256 : 128;
  const int64_t down = divide_up(whole.m, height);
  const int64_t across = divide_up(whole.n, width);
  const int64_t tile_work = std::min(height, whole.m) * std::min(width, whole.n) * whole.k;
  parallel_for(whole.batch * down * across, (1 << 18) / tile_work, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t item = index / (down * across);
      const int64_t row = index / across % down * height;
      const int64_t column = index % across * width;
      Product tile = whole;
      tile.m = std::min(height, whole.m - row);
      tile.n = std::min(width, whole.n - column);
      multiply_serially(tile, a + item * whole.a.batch_stride + row * (whole.a.transposed ? 1 : whole.a.leading),
                        b + item * whole.b.batch_stride + column * (whole.b.transposed ? whole.b.leading : 1),
                        c + item * whole.c.batch_stride + row * whole.c.leading + column);
    }
  });
}

}  // namespace

template <class T>
void multiply_serially(const Product& p, const T* a, const T* b, T* c) {
  const SerialBlas serial;
  const int64_t longest = std::max({p.m, p.n, p.k, p.a.leading, p.b.leading, p.c.leading});
  require(longest <= INT_MAX, "matmul: a matrix side of {} is more than OpenBLAS can index", longest);
  const auto order = [](const MatrixLayout& layout) { return layout.transposed ? CblasTrans : CblasNoTrans; };
  const auto call = [&](const auto& gemm) {
    gemm(CblasRowMajor, order(p.a), order(p.b), p.m, p.n, p.k, 1, a, p.a.leading, b, p.b.leading, p.add ? 1 : 0, c,
         p.c.leading);
  };
  if constexpr (std::is_same_v<T, float>) {
    call(cblas_sgemm);
  } else {
    call(cblas_dgemm);
  }
}

template void multiply_serially(const Product&, const float*, const float*, float*);
template void multiply_serially(const Product&, const double*, const double*, double*);

void multiply_on_cpu(const Product& product, const void* a, const void* b, void* c) {
  const auto as = [&]<class T>(T* out) {
    multiply_in_tiles(product, static_cast<const T*>(a), static_cast<const T*>(b), out);
  };
  product.input == DType::float64 ? as(static_cast<double*>(c)) : as(static_cast<float*>(c));
}

}  // namespace tessera::kernel
