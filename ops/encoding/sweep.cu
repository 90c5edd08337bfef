// A pass that reads the descriptors once. Each warp of a block owns 64 columns: of the codebook, of the sums, and of
// the 32 descriptors at hand, which stay in its registers. The warps' shares of the distances meet in shared memory,
// four warps turn them into weights, and then all apply those to their own columns.
#include <tessera/core/cuda/launch.cuh>
#include <tessera/core/kernel/math.h>
#include <tessera/ops/encoding/fused_kernels.h>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;

constexpr int most_warps = SweepDescriptors::widest / Slab::width;
constexpr int tile_values = side * side;

__device__ int lane() { return threadIdx.x % 32; }

/// The codeword of one of the 8 values that a thread has of a row.
__device__ int word_of(int value) { return value / 2 * 8 + own_column() + value % 2; }

/// A tile of floats in shared memory, in the threads' order.
struct Floats {
  Pack<float, 4> quads[4][2][32];

  __device__ void write(int row, const Pack<float, 8>& values) {
    quads[row][0][lane()] = {{values[0], values[1], values[2], values[3]}};
    quads[row][1][lane()] = {{values[4], values[5], values[6], values[7]}};
  }

  __device__ void add_to(int row, Pack<float, 8>& sums) const {
    const Pack<float, 4> halves[] = {quads[row][0][lane()], quads[row][1][lane()]};
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) sums[i] += halves[i / 4][i % 4];
  }

  __device__ void add(int row, Pack<float, 8> values) {
    add_to(row, values);
    write(row, values);
  }

  /// The sum down the column of this lane's number.
  __device__ float column_sum() const {
    const int value = lane() / 8 * 2 + lane() % 2;
    float sum = 0;
#pragma unroll 8
    for (int row = 0; row < side; ++row) sum += quads[row / 8][value / 4][row % 8 * 4 + lane() % 8 / 2][value % 4];
    return sum;
  }
};

/// Stored tiles, each followed by that of a warp's second 32 columns.
enum { of_codewords = 0, of_gradients = 2, of_transposed = 4 };
enum Tally { masses, pull_masses, d_scales };

template <bool Backward>
struct alignas(16) Shared {
  struct OfWarp {
    bfloat16 operands[(Backward ? 8 : 2) * tile_values];
    Floats shares[Backward ? 2 : 1];  ///< Of |x|² - 2 x · c, and of x · the result's gradient.
    float norms[side];                ///< Its shares of |c|², and of c · the result's gradient.
    float dots[side];
  };

  bfloat16 weights[2 * tile_values];  ///< The assignments and the pulls.
  Floats tallies[Backward ? 3 : 1];
  float norms[side];
  float dots[side];
  float scales[side];
  OfWarp warps[most_warps];  ///< Only those that exist are allocated.
};

template <bool Backward>
class Sweep {
 public:
  __device__ Sweep(const SweepDescriptors& pass, Shared<Backward>& shared) : pass_(pass), shared_(shared) {}

  __device__ void run() {
    const int per_part = (book_.descriptor_tiles() + pass_.parts - 1) / pass_.parts;
    const int begin = blockIdx.x % pass_.parts * per_part * side;
    const int end = min(begin + per_part * side, book_.length);
    Tile next[2];
    fetch(begin, end, next);
    prepare();
    for (int first = begin; first < end; first += side) {
      const Tile x[] = {next[0], next[1]};
      fetch(first + side, end, next);
      compare(x);
      __syncthreads();
      for (int row = warp_; row < 4; row += warps_) weigh(row, first + 8 * row + own_row() < end);
      __syncthreads();
      apply(x, first, end);
    }
    finish();
  }

 private:
  __device__ void fetch(int first, int end, Tile (&x)[2]) const {
    const Strip strip(book_.x + sample_ * book_.length * book_.depth, book_.depth, end, book_.depth, first);
    x[0] = strip.load(sums_.column);
    x[1] = strip.load(sums_.column + side);
  }

  __device__ Tile operand(int index) const { return Tile::restore(own_.operands, index); }

  __device__ void prepare() {
    const Strip codewords(book_.codewords, book_.depth, book_.words, book_.depth, 0);
    const Strip gradients(pass_.d_result + sample_ * book_.words * book_.depth, book_.depth, book_.words, book_.depth,
                          0);
    const float scale = lane() < book_.words ? book_.scale[lane()] : 0;
    PerRow norms;
    PerRow dots;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Tile words = codewords.load(sums_.column + half * side);
      words.save(own_.operands, of_codewords + half);
      norms.add_dots(words, words);
      if constexpr (Backward) {
        const Tile gradient = gradients.load(sums_.column + half * side);
        gradient.save(own_.operands, of_gradients + half);
        words.transposed().save(own_.operands, of_transposed + of_codewords + half);
        gradient.transposed().save(own_.operands, of_transposed + of_gradients + half);
        dots.add_dots(words, gradient);
      }
    }
    norms.join(Add{});
    dots.join(Add{});
#pragma unroll
    for (int row = 0; row < 4; ++row) {
      if (own_column() == 0)
        own_.norms[8 * row + own_row()] = norms.of[row], own_.dots[8 * row + own_row()] = dots.of[row];
    }
    for (int row = warp_; row < 4; row += warps_) {
      for (Floats& tally : shared_.tallies) tally.write(row, {});
    }
    __syncthreads();
    if (warp_ > 0) return;
    float2 totals{};
    for (int warp = 0; warp < warps_; ++warp) {
      totals = {totals.x + shared_.warps[warp].norms[lane()], totals.y + shared_.warps[warp].dots[lane()]};
    }
    shared_.norms[lane()] = totals.x;
    shared_.dots[lane()] = totals.y;
    shared_.scales[lane()] = scale;
  }

  __device__ void compare(const Tile (&x)[2]) const {
    PerRow norms;
    norms.add_dots(x[0], x[0]);
    norms.add_dots(x[1], x[1]);
    norms.join(Add{});
#pragma unroll
    for (int kind = 0; kind < (Backward ? 2 : 1); ++kind) {
      Sums products;
      products.add_product(x[0], operand(2 * kind));
      products.add_product(x[1], operand(2 * kind + 1));
#pragma unroll
      for (int row = 0; row < 4; ++row) {
        Pack<float, 8> values = products.run(row);
        TESSERA_EACH_LANE
        for (float& value : values.lanes) value = kind == 0 ? norms.of[row] - 2 * value : value;
        own_.shares[kind].write(row, values);
      }
    }
  }

  /// Rounds a row of blocks into one of the tiles of weights, and tallies the rounded values.
  __device__ void publish(Tally kind, int row, Pack<float, 8> values) const {
    TESSERA_EACH_LANE
    for (float& value : values.lanes) value = rounded(value);
    save_rounded(shared_.weights + kind * tile_values + (row * 32 + lane()) * 8, values);
    shared_.tallies[kind].add(row, values);
  }

  __device__ static float over_row(float value, const auto& combine) {
    value = combine(value, __shfl_xor_sync(~0U, value, 1));
    return combine(value, __shfl_xor_sync(~0U, value, 2));
  }

  __device__ void weigh(int row, bool exists) const {
    Pack<float, 8> distances{};
    Pack<float, 8> d_weights{};
#pragma unroll 2
    for (int warp = 0; warp < warps_; ++warp) {
      shared_.warps[warp].shares[0].add_to(row, distances);
      if constexpr (Backward) shared_.warps[warp].shares[1].add_to(row, d_weights);
    }
    Pack<float, 8> weights;
    float largest = -infinity<float>;
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) {
      distances[i] = Larger{}(distances[i] + shared_.norms[word_of(i)], 0.F);
      weights[i] = word_of(i) < book_.words ? shared_.scales[word_of(i)] * distances[i] : -infinity<float>;
      largest = fmaxf(largest, weights[i]);
    }
    largest = over_row(largest, Larger{});
    float total = 0;
    TESSERA_EACH_LANE
    for (float& weight : weights.lanes) total += weight = __expf(weight - largest);
    total = over_row(total, Add{});
    const float inverse = exists ? 1 / total : 0;
    TESSERA_EACH_LANE
    for (float& weight : weights.lanes) weight *= inverse;
    publish(masses, row, weights);
    if constexpr (Backward) {
      float expected = 0;
      TESSERA_EACH_LANE
      for (int i = 0; i < 8; ++i) expected += weights[i] * (d_weights[i] -= shared_.dots[word_of(i)]);
      expected = over_row(expected, Add{});
      Pack<float, 8> pulls;
      Pack<float, 8> d_scale;
      TESSERA_EACH_LANE
      for (int i = 0; i < 8; ++i) {
        const float d_logit = weights[i] * (d_weights[i] - expected);
        pulls[i] = -2 * shared_.scales[word_of(i)] * d_logit;
        d_scale[i] = d_logit * distances[i];
      }
      publish(pull_masses, row, pulls);
      shared_.tallies[d_scales].add(row, d_scale);
    }
  }

  __device__ void apply(const Tile (&x)[2], int first, int end) {
    const Tile weights = Tile::restore(shared_.weights, Backward ? pull_masses : masses);
    if (Backward && pass_.dx != nullptr) {
      PerRow pull_sums;
      pull_sums.add_sums(weights);
      pull_sums.join(Add{});
      bfloat16* const dx = pass_.dx + (sample_ * book_.length + first + own_row()) * book_.depth;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Sums sums;
        sums.add_product(Tile::restore(shared_.weights, masses), operand(of_transposed + of_gradients + half));
        sums.add_product(weights, operand(of_transposed + of_codewords + half));
        sums.subtract(pull_sums, x[half]);
        const int column = sums_.column + half * side + 4 * own_column();
#pragma unroll
        for (int row = 0; row < 4; ++row) {
          if (first + 8 * row + own_row() >= end || column >= book_.depth) continue;
          save_rounded(dx + 8 * row * book_.depth + column, sums.run(row));
        }
      }
    }
    const Tile of_words = weights.transposed();
    sums_.halves[0].add_product(of_words, x[0].transposed());
    sums_.halves[1].add_product(of_words, x[1].transposed());
  }

  __device__ void finish() {
    const auto take_off = [&](Tally kind, int operands) {
      const float own_mass = shared_.tallies[kind].column_sum();
      PerRow of_words;
#pragma unroll
      for (int row = 0; row < 4; ++row) of_words.of[row] = __shfl_sync(~0U, own_mass, 8 * row + own_row());
      sums_.halves[0].subtract(of_words, operand(operands));
      sums_.halves[1].subtract(of_words, operand(operands + 1));
    };
    const int64_t start = int64_t{blockIdx.x} * pass_.sums_per_part();
    take_off(masses, Backward ? of_gradients : of_codewords);
    if constexpr (Backward) {
      take_off(pull_masses, of_codewords);
      if (warp_ == 0) pass_.sums[start + book_.words * book_.depth + lane()] = shared_.tallies[d_scales].column_sum();
    }
    sums_.each_run(book_.depth, [&](int, int word, int column, const Pack<float, 8>& values) {
      if (word >= book_.words) return;
      const int64_t at = start + word * book_.depth + column;
      pass_.result != nullptr ? save_rounded(pass_.result + at, values) : save(pass_.sums + at, values);
    });
  }

  const SweepDescriptors& pass_;
  Shared<Backward>& shared_;
  const Codebook& book_ = pass_.book;
  const int warp_ = threadIdx.x / 32;
  const int warps_ = blockDim.x / 32;
  const int64_t sample_ = blockIdx.x / pass_.parts;
  Shared<Backward>::OfWarp& own_ = shared_.warps[warp_];
  Slab sums_{.column = warp_ * Slab::width};
};

template <bool Backward>
__global__ void __launch_bounds__(32 * most_warps) sweep(const __grid_constant__ SweepDescriptors pass) {
  extern __shared__ __align__(16) unsigned char bytes[];
  Sweep<Backward>(pass, *reinterpret_cast<Shared<Backward>*>(bytes)).run();
}

template <bool Backward>
constexpr int shared_bytes(int warps) {
  return sizeof(Shared<Backward>) - (most_warps - warps) * sizeof(typename Shared<Backward>::OfWarp);
}

constexpr int summing_lanes = 8;

/// A block takes `summing_lanes` runs of 8 columns, and its rows of threads take turns over the parts.
__global__ void sum_parts(const __grid_constant__ SumParts pass) {
  __shared__ Pack<float, 8> sums[block_threads / summing_lanes][summing_lanes];
  const int column = (blockIdx.y * summing_lanes + threadIdx.x) * 8;
  const auto add = [](Pack<float, 8>& sum, const Pack<float, 8>& term) {
    TESSERA_EACH_LANE
    for (int i = 0; i < 8; ++i) sum[i] += term[i];
  };
  Pack<float, 8> sum{};
#pragma unroll 4
  for (int64_t part = threadIdx.y; part < pass.parts && column < pass.width; part += blockDim.y) {
    add(sum, load<8>(pass.terms + (blockIdx.x * pass.parts + part) * pass.width + column));
  }
  sums[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y > 0 || column >= pass.width) return;
  for (int row = 1; row < blockDim.y; ++row) add(sum, sums[row][threadIdx.x]);
  const int64_t at = int64_t{blockIdx.x} * pass.width + column;
  pass.wide != nullptr ? save(pass.wide + at, sum) : save_rounded(pass.narrow + at, sum);
}

int warps_for(const Codebook& book) { return static_cast<int>(divide_up(book.depth, Slab::width)); }

}  // namespace

bool SweepDescriptors::holds(Device device, const Codebook& book) {
  int room = 0;
  cuda::check(cudaDeviceGetAttribute(&room, cudaDevAttrMaxSharedMemoryPerBlockOptin, device.index()),
              "describing the GPU");
  return book.words <= side && book.depth <= widest && shared_bytes<true>(warps_for(book)) <= room;
}

void launch_on_cuda(Device device, const SweepDescriptors& pass) {
  const bool backward = pass.d_result != nullptr;
  const auto kernel = backward ? sweep<true> : sweep<false>;
  const int warps = warps_for(pass.book);
  const int bytes = backward ? shared_bytes<true>(warps) : shared_bytes<false>(warps);
  cudaStream_t stream = cuda::stream_on(device);
  cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "reserving shared memory");
  kernel<<<pass.book.samples * pass.parts, 32 * warps, bytes, stream>>>(pass);
  cuda::check(cudaGetLastError(), "launching a kernel");
}

void launch_on_cuda(Device device, const SumParts& pass) {
  const dim3 threads(summing_lanes, std::min<int64_t>(divide_up(pass.parts, 2), block_threads / summing_lanes));
  on_cuda::launch(device, sum_parts, dim3(pass.outer, divide_up(pass.width, 8 * summing_lanes)), threads, pass);
}

}  // namespace tessera::kernel
