// One pass over memory. A block copies a tile into shared memory, 16 bytes at a time and coalesced, and there each
// thread takes a run of consecutive terms. It sums its run up, the block joins the runs and learns the tile's carry
// (look_back.cuh), and each thread goes over its run again from its own carry. The tile waits in shared memory and
// not in registers, so several blocks fit a multiprocessor, and some load while others wait.
#include <cuda_pipeline_primitives.h>

#include <tessera/core/cuda/launch.cuh>
#include <tessera/ops/discounted/look_back.cuh>

namespace tessera::kernel {
namespace {

constexpr int warps = block_threads / 32;

template <class T>
struct Layout {
  static constexpr int pack = 16 / sizeof(T);
  static constexpr int run = sizeof(T) == 8 ? 16 : 32;  // at most a word of flags
  static constexpr int packs = run / pack;
  static constexpr int tile = run * block_threads;

  using Terms = Pack<T, pack>;
  using StagedRun = Terms[packs + 1];  // the spare pack puts the runs of neighbouring threads in different banks
};

/// The runs of one warp, on their way between global and shared memory. Terms past the end read as 0.
template <class T>
struct WarpShare {
  using L = Layout<T>;
  typename L::StagedRun* runs;
  int64_t first;
  int64_t count;

  __device__ WarpShare(typename L::StagedRun* runs, int64_t first, int64_t count)
      : runs(runs), first(first), count(count) {}

  __device__ void each(const auto& whole_pack, const auto& one_term) const {
    if (first + 32 * L::run <= count) {
#pragma unroll
      for (int i = 0; i < L::packs; ++i) {
        const int pack = i * 32 + lane_index();
        whole_pack(runs[pack / L::packs][pack % L::packs], first + pack * L::pack);
      }
    } else {
#pragma unroll 4
      for (int i = 0; i < L::run; ++i) {
        const int term = i * 32 + lane_index();
        one_term(runs[term / L::run][term % L::run / L::pack][term % L::pack], first + term);
      }
    }
  }

  __device__ void start_loading(const T* x) const {
    each([&](auto& pack, int64_t at) { __pipeline_memcpy_async(&pack, x + at, sizeof pack); },
         [&](T& term, int64_t at) { term = at < count ? x[at] : T{}; });
    __pipeline_commit();
  }

  __device__ void finish_loading() const {
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  __device__ void store(T* y) const {
    __syncwarp();
    each(
        [&](const auto& pack, int64_t at) { *reinterpret_cast<uint4*>(y + at) = reinterpret_cast<const uint4&>(pack); },
        [&](const T& term, int64_t at) {
          if (at < count) y[at] = term;
        });
  }
};

/// A bit for each of `Count` bools from `first` on.
template <int Count>
__device__ unsigned gather_flags(const bool* flags, int64_t first, int64_t end) {
  unsigned bits = 0;
  if (first + Count > end) {
    for (int i = 0; first + i < end; ++i) bits |= unsigned{flags[first + i]} << i;
    return bits;
  }
  const auto words = load<Count / 4>(reinterpret_cast<const unsigned*>(flags + first));
#pragma unroll
  for (int i = 0; i < Count / 4; ++i) bits |= (words[i] * 0x01020408U >> 24) << 4 * i;  // four bytes become four bits
  return bits;
}

/// One thread's terms. Steps, and the bits that stand for them, count in the order of the scan.
template <class T, bool FromRight>
class ThreadRun {
  using L = Layout<T>;
  using A = Wide<T>;

 public:
  __device__ ThreadRun(const Scan<T>& scan, typename L::Terms* packs, int64_t first) : scan_(scan), packs_(packs) {
    row_ = first / scan.length;
    const int64_t column = first - row_ * scan.length;
    int64_t start = FromRight ? scan.length - 1 - column : column == 0 ? 0 : scan.length - column;
    for (; start < L::run; start += scan.length) row_starts_ |= 1U << start;
    cuts_ = row_starts_ | (scan.done != nullptr ? gather_flags<L::run>(scan.done, first, scan.count()) : 0);
    if (FromRight) {
      row_starts_ = __brev(row_starts_) >> (32 - L::run);
      cuts_ = __brev(cuts_) >> (32 - L::run);
      row_ += __popc(row_starts_ >> 1);
    }
    gamma_ = gamma_of(row_);
  }

  __device__ Stretch summarise() const {
    const double value = advance<false>(0);
    double factor = gamma_;
#pragma unroll
    for (int steps = 1; steps < L::run; steps *= 2) factor *= factor;
    return cuts_ != 0 ? Stretch::ending_in(value) : Stretch{factor, value};
  }

  /// Replaces the terms with their sums.
  __device__ void finish(double carry) const { advance<true>(cuts_ & 1 ? 0 : carry); }

 private:
  __device__ static constexpr int ordered(int step, int count) { return FromRight ? count - 1 - step : step; }
  __device__ double gamma_of(int64_t row) const { return scan_.gamma_of(min(row, scan_.rows - 1)); }

  template <bool Writes>
  __device__ double advance(double carry) const {
    return cuts_ > 1 ? across_cuts<Writes>(carry) : unbroken<Writes>(carry);
  }

  /// Only the carry from pack to pack is a double.
  template <bool Writes>
  __device__ double unbroken(double carry) const {
    A powers[L::pack];
    double across = 1;
#pragma unroll
    for (A& power : powers) power = static_cast<A>(across *= gamma_);
#pragma unroll
    for (int pack = 0; pack < L::packs; ++pack) {
      typename L::Terms terms = packs_[ordered(pack, L::packs)];
      A sum = 0;
#pragma unroll
      for (int step = 0; step < L::pack; ++step) {
        T& term = terms[ordered(step, L::pack)];
        sum = step == 0 ? A{term} : A{term} + powers[0] * sum;
        term = static_cast<T>(sum + powers[step] * static_cast<A>(carry));
      }
      if (Writes) packs_[ordered(pack, L::packs)] = terms;
      carry = sum + across * carry;
    }
    return carry;
  }

  template <bool Writes>
  __device__ double across_cuts(double carry) const {
    const unsigned new_gammas = scan_.gamma_per_row ? row_starts_ & ~1U : 0;
    int64_t row = row_;
    double gamma = gamma_;
#pragma unroll 1
    for (int pack = 0; pack < L::packs; ++pack) {
      typename L::Terms terms = packs_[ordered(pack, L::packs)];
#pragma unroll
      for (int step = 0; step < L::pack; ++step) {
        const unsigned bit = 1U << (pack * L::pack + step);
        if (new_gammas & bit) gamma = gamma_of(row += FromRight ? -1 : 1);
        T& term = terms[ordered(step, L::pack)];
        carry = cuts_ & bit ? A{term} : A{term} + gamma * carry;
        term = static_cast<T>(static_cast<A>(carry));
      }
      if (Writes) packs_[ordered(pack, L::packs)] = terms;
    }
    return carry;
  }

  const Scan<T>& scan_;
  typename L::Terms* packs_;
  int64_t row_;  // of the first step
  double gamma_;
  unsigned row_starts_ = 0;
  unsigned cuts_;
};

// From Hopper on the scan starts while the posts are still being cleared, and waits for that only when it needs them.
__global__ void clear_posts(Post* posts, int64_t count) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  if (on_cuda::thread_index() < count) posts[on_cuda::thread_index()].clear();
}

__device__ void await_clear_posts() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

/// The carry that enters this thread's run. `posts` is null if none enters the tile.
__device__ double carry_into(const Stretch& run, Post* posts) {
  __shared__ double factors[warps];
  __shared__ double values[warps];
  __shared__ double carries[warps];
  const int lane = lane_index();
  const int warp = static_cast<int>(threadIdx.x / 32);
  const Stretch in_warp = warp_scan(run);
  if (lane == 31) {
    factors[warp] = in_warp.factor;
    values[warp] = in_warp.value;
  }
  __syncthreads();
  if (warp == 0) {
    const Stretch in_tile = warp_scan<warps>(lane < warps ? Stretch{factors[lane], values[lane]} : Stretch{});
    const Stretch earlier_warps = from_earlier_lane(in_tile, 1);
    double carry = 0;
    if (posts != nullptr) {
      await_clear_posts();
      carry = look_back(posts, from_lane(in_tile, warps - 1));
    }
    if (lane < warps) carries[lane] = earlier_warps.apply(carry);
  }
  const Stretch earlier_lanes = from_earlier_lane(in_warp, 1);
  __syncthreads();
  return earlier_lanes.apply(carries[warp]);
}

/// Blocks and threads are numbered in the order of the scan, and tiles and runs in that of memory.
template <class T, bool FromRight>
__global__ void __launch_bounds__(block_threads, 5) scan_tiles(const __grid_constant__ Scan<T> scan, Post* posts) {
  using L = Layout<T>;
  __shared__ typename L::StagedRun runs[block_threads];
  const int64_t tile_first = int64_t{FromRight ? gridDim.x - 1 - blockIdx.x : blockIdx.x} * L::tile;
  const int own = static_cast<int>(FromRight ? block_threads - 1 - threadIdx.x : threadIdx.x);
  const int first_of_warp = own / 32 * 32;

  const WarpShare<T> share(runs + first_of_warp, tile_first + first_of_warp * L::run, scan.count());
  share.start_loading(scan.x);
  const ThreadRun<T, FromRight> run(scan, runs[own], tile_first + own * L::run);
  share.finish_loading();
  run.finish(carry_into(run.summarise(), posts));
  share.store(scan.y);
}

template <class T>
int64_t tile_count(const Scan<T>& scan) {
  return divide_up(scan.count(), Layout<T>::tile);
}

/// None if no row runs from one tile into the next.
template <class T>
int64_t post_count(const Scan<T>& scan) {
  return tile_count(scan) == 1 || Layout<T>::tile % scan.length == 0 ? 0 : tree_size(tile_count(scan));
}

}  // namespace

template <class T>
int64_t scan_scratch_words(const Scan<T>& scan) {
  return post_count(scan) * static_cast<int64_t>(sizeof(Post) / sizeof(int64_t));
}

template <class T>
void scan_on_cuda(Device device, const Scan<T>& scan, int64_t* scratch) {
  const auto kernel = scan.from_right ? scan_tiles<T, true> : scan_tiles<T, false>;
  const int64_t count = post_count(scan);
  Post* const posts = count > 0 ? reinterpret_cast<Post*>(scratch) : nullptr;
  cudaLaunchAttribute early_start{.id = cudaLaunchAttributeProgrammaticStreamSerialization};
  early_start.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{.gridDim = dim3(tile_count(scan)),
                            .blockDim = dim3(block_threads),
                            .stream = cuda::stream_on(device),
                            .attrs = &early_start};
  if (posts != nullptr) {
    config.numAttrs = cuda::can_start_early(device, reinterpret_cast<const void*>(kernel)) ? 1 : 0;
    on_cuda::launch(device, clear_posts, divide_up(count, block_threads), block_threads, posts, count);
  }
  cuda::check(cudaLaunchKernelEx(&config, kernel, scan, posts), "launching the scan");
}

template int64_t scan_scratch_words(const Scan<float>&);
template int64_t scan_scratch_words(const Scan<double>&);
template int64_t scan_scratch_words(const Scan<bfloat16>&);
template void scan_on_cuda(Device, const Scan<float>&, int64_t*);
template void scan_on_cuda(Device, const Scan<double>&, int64_t*);
template void scan_on_cuda(Device, const Scan<bfloat16>&, int64_t*);

}  // namespace tessera::kernel
