// A pass that reads the descriptors once. The codebook stays in shared memory, and so does the result's gradient, below
// it. One thread has TMA fetch tiles of 64 descriptors, and one warpgroup takes each through its products:
//
//   the tile times the codebook gives the distances, and from those the weights;
//   the tile's transpose times the weights adds to the sums, which stay in registers;
//   backward, the weights times the codebook give dx, which replaces the tile and leaves by TMA.
//
// Both sums cancel where a descriptor is near its codeword, so whatever multiplies x also multiplies c, rounded alike.
#include <algorithm>

#include <tessera/core/kernel/math.h>
#include <tessera/ops/encoding/single_pass_kernels.h>
#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int tile = SinglePass::tile;
constexpr int codes = SinglePass::most_codes;
constexpr int code_blocks = codes / 8;
constexpr int warps = group_threads / 32;

struct Maps {
  CUtensorMap x;
  CUtensorMap codewords;
  CUtensorMap d_result;
  CUtensorMap dx;
};

/// Sums over the descriptors, per codeword. A "pull" is -2 times a distance's gradient.
enum Tally { masses, pull_masses, d_scales, tally_count };

template <int Boxes, bool Backward>
struct Shared {
  static constexpr int book_rows = Backward ? 2 * codes : codes;
  using TileRing = Ring<Box<tile>, std::max(2 * Boxes, 8)>;

  union {
    TileRing::Slots descriptors;
    float sums[codes][Boxes * box_width + 4];  ///< At the end. Padded, so that a warp's writes meet in no bank.
  };
  Box<book_rows> book[Boxes];
  Box<codes> weights;
  float2 dots[codes];  ///< Of each row of the book with its codeword.
  float2 scales[codes / 2];
  Pack<float, warps> tallies[tally_count][codes];
  TileRing::Barriers barriers;
  Barrier book_filled;
};

/// This block's tiles. Backward the last comes first, as the cache may still have it from the forward pass.
template <bool Backward>
struct Part {
  int sample;
  int begin;
  int count;

  __device__ explicit Part(const SinglePass& pass) : sample(blockIdx.x / pass.parts) {
    const int64_t tiles = divide_up(pass.book.length, tile);
    begin = static_cast<int>(blockIdx.x % pass.parts * tiles / pass.parts);
    count = static_cast<int>((blockIdx.x % pass.parts + 1) * tiles / pass.parts) - begin;
  }

  __device__ int first_row(int turn) const { return (begin + (Backward ? count - 1 - turn : turn)) * tile; }
};

/// The products of this thread's two rows in one matrix with those in another: the diagonal of a · bᵀ, which takes far
/// fewer instructions than the sums themselves.
struct RowDots {
  float2 blocks[2][2] = {};

  __device__ void add(const Fragments<>& a, const Fragments<>& b) {
#pragma unroll
    for (int i = 0; i < 2 * box_width / step_width; ++i) {
      const int step = i / 2;
      const int half = i % 2;
      tiles::multiply_blocks(blocks[half][0], blocks[half][1], a.steps[step], b.steps[step][half],
                             b.steps[step][2 + half]);
    }
  }

  __device__ float total(int half) const {
    const int row = tiles::own_row();
    return __shfl_sync(~0U, row % 2 == 0 ? blocks[half][half].x : blocks[half][half].y, 4 * row + row / 2);
  }
};

/// A number for each of this thread's codewords.
struct PerWord {
  float of[2 * code_blocks] = {};

  __device__ static void each(const auto& visit) {
#pragma unroll
    for (int i = 0; i < 2 * code_blocks; ++i) visit(i);
  }

  __device__ static int code(int i) { return column_of(i / 2) + i % 2; }

  __device__ static PerWord gather(const auto& pair_in_block) {
    PerWord found;
    each([&](int i) { found.of[i] = i % 2 == 0 ? pair_in_block(i / 2).x : pair_in_block(i / 2).y; });
    return found;
  }

  __device__ static PerWord read(const float2* all) {
    return gather([&](int block) { return all[column_of(block) / 2]; });
  }

  __device__ float2 pair(int block) const { return {of[2 * block], of[2 * block + 1]}; }
};

template <int Boxes, bool Backward>
class Pipeline {
  using Memory = Shared<Boxes, Backward>;
  static constexpr int book_rows = Memory::book_rows;
  /// What multiplies each row of the book in dx. The first half, or forward all, weighs the descriptors in the sums.
  using Weights = Fragments<book_rows>;

 public:
  __device__ Pipeline(const SinglePass& pass, const Maps& maps) : pass_(pass), maps_(maps) {}

  __device__ void fetch() {
    shared_.book_filled.arrive_expecting(sizeof shared_.book);
    for (int box = 0; box < Boxes; ++box) {
      auto& rows = shared_.book[box].values;
      load_box(rows, maps_.codewords, {0, box * box_width}, shared_.book_filled);
      if (Backward) load_box(rows + codes, maps_.d_result, {0, box * box_width, part_.sample}, shared_.book_filled);
    }
    for (int turn = 0; turn < part_.count; ++turn) {
      const int first = part_.first_row(turn);
      for (int box = 0; box < Boxes; ++box) ring_.fetch(maps_.x, {first, box * box_width, part_.sample});
    }
  }

  __device__ void compute() {
    measure_book();
    Product<codes> sums[Boxes];  // transposed: a row for each column of x
    for (int turn = 0; turn < part_.count; ++turn) {
      const int first = part_.first_row(turn);
      const int stage = ring_.stage;
      const Weights weights = weigh(first);
      weights.write_transposed(shared_.weights);
      publish_writes();
      meet_group();
      each_box([&](int box) { sums[box].start(Transposed{ring_.slots[stage + box]}, shared_.weights, turn > 0); });
      each_box([&](int box) { sums[box].finish(); });
      meet_group();
      if constexpr (Backward) {
        if (pass_.dx != nullptr) {
          write_dx(weights, first, stage);
          continue;
        }
      }
      each_box([&](int box) { ring_.release(stage + box); });
    }
    stage_sums(sums);
    write_sums();
  }

 private:
  __device__ static void meet_group() { meet(1, group_threads); }

  __device__ static void each_box(const auto& visit) {
#pragma unroll
    for (int box = 0; box < Boxes; ++box) visit(box);
  }

  __device__ void measure_book() {
    const int code = threadIdx.x;
    if (code < codes)
      reinterpret_cast<float*>(shared_.scales)[code] = code < pass_.book.codes ? pass_.book.scale[code] : 0;
    shared_.book_filled.wait(0);
    if (warp_in_group() * warp_rows < book_rows) {
      RowDots dots;
      for (const auto& box : shared_.book)
        dots.add(Fragments<>::read(box), Fragments<>::read(box, warp_in_group() % 2));
      for (int half = 0; half < 2; ++half) {
        const float total = dots.total(half);
        if (tiles::own_column() == 0) reinterpret_cast<float*>(shared_.dots)[row_of(half)] = total;
      }
    }
    meet_group();
  }

  __device__ Weights weigh(int first) {
    Product<book_rows> products;
    RowDots norms;
    each_box([&](int box) {
      const Box<tile>& x = ring_.slots[ring_.next()];
      products.start(x, shared_.book[box], box > 0);
      const auto rows = Fragments<>::read(x);
      norms.add(rows, rows);
    });
    products.finish();

    Weights weights;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      weigh_row(products, half, norms.total(half), first + row_of(half) < pass_.book.length, weights);
    }
    return weights;
  }

  __device__ void weigh_row(const Product<book_rows>& products, int half, float norm, bool exists, Weights& weights) {
    const auto products_from = [&](int first_block) {
      return PerWord::gather([&](int block) { return products.values[first_block + block][half]; });
    };
    const auto publish = [&](const PerWord& values, int first_block, Tally tally) {
#pragma unroll
      for (int block = 0; block < code_blocks; ++block) weights.set(first_block + block, half, values.pair(block));
      const PerWord rounded = PerWord::gather([&](int block) { return weights.get(first_block + block, half); });
      PerWord::each([&](int i) { tallies_[tally].of[i] += rounded.of[i]; });
    };

    const PerWord scales = PerWord::read(shared_.scales);
    const PerWord code_norms = PerWord::read(shared_.dots);
    PerWord distances = products_from(0);
    PerWord shares;
    float largest = -infinity<float>;
    PerWord::each([&](int i) {
      distances.of[i] = Larger{}(norm - 2 * distances.of[i] + code_norms.of[i], 0.F);
      shares.of[i] = PerWord::code(i) < pass_.book.codes ? __fmul_rn(scales.of[i], distances.of[i]) : -infinity<float>;
      largest = fmaxf(largest, shares.of[i]);
    });
    largest = over_row(largest, Larger{});
    float total = 0;
    PerWord::each([&](int i) { total += shares.of[i] = __expf(shares.of[i] - largest); });
    total = over_row(total, Add{});
    const float inverse = exists ? reciprocal(total) : 0;
    PerWord::each([&](int i) { shares.of[i] *= inverse; });
    publish(shares, Backward ? code_blocks : 0, masses);

    if constexpr (Backward) {
      const PerWord code_dots = PerWord::read(shared_.dots + codes / 2);
      PerWord d_shares = products_from(code_blocks);
      float expected = 0;
      PerWord::each([&](int i) { expected += shares.of[i] * (d_shares.of[i] -= code_dots.of[i]); });
      expected = over_row(expected, Add{});
      PerWord pulls;
      PerWord::each([&](int i) {
        const float d_logit = shares.of[i] * (d_shares.of[i] - expected);
        pulls.of[i] = -2 * scales.of[i] * d_logit;
        tallies_[d_scales].of[i] += d_logit * distances.of[i];
      });
      publish(pulls, 0, pull_masses);
    }
  }

  /// dx = assignments · d_result - the sum of pull * (x - c). Each warp stores its own rows.
  __device__ void write_dx(const Weights& weights, int first, int stage) {
    float pull_sums[2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int block = 0; block < code_blocks; ++block)
        pull_sums[half] += weights.get(block, half).x + weights.get(block, half).y;
      pull_sums[half] = over_row(pull_sums[half], Add{});
    }
    const bool stores = threadIdx.x % 32 == 0;
    const int row = warp_in_group() * warp_rows;
#pragma unroll 1
    for (int box = 0; box < Boxes; ++box) {
      Box<tile>& x = ring_.slots[stage + box];
      Product<box_width> dx;
      dx.start(weights, Transposed{shared_.book[box]}, false);
      const auto own = Fragments<>::read(x);
      dx.finish();
      dx.each([&](int block, int half, float2& pair) {
        pair.x -= pull_sums[half] * own.get(block, half).x;
        pair.y -= pull_sums[half] * own.get(block, half).y;
      });
      dx.rounded().write(x);
      publish_writes();
      __syncwarp();
      if (stores) store_box(x.values[row], maps_.dx, {first + row, box * box_width, part_.sample});
      if (stores) wait_for_stores<1>();
      if (box > 0) ring_.release(stage + box - 1);
      __syncwarp();
    }
    if (stores) wait_for_stores();
    ring_.release(stage + Boxes - 1);
    __syncwarp();
  }

  /// Through shared memory, so that the rest is a short loop of whole packs. As straight code, which runs only once, it
  /// would spend longer on fetching its instructions.
  __device__ void stage_sums(Product<codes> (&sums)[Boxes]) {
    meet_group();
    each_box([&](int box) {
      sums[box].each([&](int block, int half, float2 pair) {
        shared_.sums[column_of(block)][box * box_width + row_of(half)] = pair.x;
        shared_.sums[column_of(block) + 1][box * box_width + row_of(half)] = pair.y;
      });
    });
#pragma unroll
    for (int tally = 0; tally < (Backward ? tally_count : 1); ++tally) {
      PerWord::each([&](int i) {
        float sum = tallies_[tally].of[i];
        for (int distance = 4; distance < 32; distance *= 2) sum += __shfl_xor_sync(~0U, sum, distance);
        if (tiles::own_row() == 0) shared_.tallies[tally][PerWord::code(i)][warp_in_group()] = sum;
      });
    }
    meet_group();
  }

  __device__ float total(Tally tally, int code) const {
    const Pack<float, warps> terms = shared_.tallies[tally][code];
    return terms[0] + terms[1] + terms[2] + terms[3];
  }

  __device__ void write_sums() const {
    const Codebook& book = pass_.book;
    const int64_t start = int64_t{blockIdx.x} * pass_.sums_per_part();
    if (Backward && threadIdx.x < codes) {
      pass_.sums[start + book.codes * book.depth + threadIdx.x] = total(d_scales, threadIdx.x);
    }
    constexpr int runs = Boxes * box_width / 8;
    const int column = threadIdx.x % runs * 8;
    if (column >= book.depth) return;
#pragma unroll 2
    for (int code = threadIdx.x / runs; code < book.codes; code += group_threads / runs) {
      Pack<float, 8> values = load<8>(shared_.sums[code] + column);
      const auto take_off = [&](Tally tally, int row) {
        const float mass = total(tally, code);
        const auto run = load<8>(shared_.book[column / box_width].run(row, column % box_width));
        TESSERA_EACH_LANE
        for (int i = 0; i < 8; ++i) values[i] -= mass * run[i];
      };
      take_off(masses, Backward ? codes + code : code);
      if (Backward) take_off(pull_masses, code);
      const int64_t at = start + code * book.depth + column;
      pass_.result != nullptr ? tiles::save_rounded(pass_.result + at, values) : save(pass_.sums + at, values);
    }
  }

  const SinglePass& pass_;
  const Maps& maps_;
  const Part<Backward> part_{pass_};
  Memory& shared_ = shared_memory<Memory>();
  Memory::TileRing ring_{shared_.descriptors, shared_.barriers};
  PerWord tallies_[tally_count];
};

template <int Boxes, bool Backward>
__global__ void __launch_bounds__(group_threads + 32, SinglePass::blocks_at_once(Boxes* box_width))
    single_pass(const __grid_constant__ SinglePass pass, const __grid_constant__ Maps maps) {
  auto& shared = shared_memory<Shared<Boxes, Backward>>();
  if (threadIdx.x == 0) {
    shared.barriers.prepare(warps);
    shared.book_filled.expect_arrivals(1);
  }
  publish_barriers();
  if (warpgroup() == 0) {
    Pipeline<Boxes, Backward>(pass, maps).compute();
  } else if (threadIdx.x == group_threads) {
    Pipeline<Boxes, Backward>(pass, maps).fetch();
  }
}

/// With the fewest boxes that hold a row.
template <int Boxes, bool Backward>
void launch(Device device, const SinglePass& pass) {
  const Codebook& book = pass.book;
  if constexpr (Boxes > 2) {
    if (book.depth <= Boxes / 2 * box_width) return launch<Boxes / 2, Backward>(device, pass);
  }
  Maps maps{tensor_map(book.x, book.length, book.depth, tile, book.samples),
            tensor_map(book.codewords, book.codes, book.depth, codes)};
  if (Backward) maps.d_result = tensor_map(pass.d_result, book.codes, book.depth, codes, book.samples);
  if (pass.dx != nullptr) maps.dx = tensor_map(pass.dx, book.length, book.depth, warp_rows, book.samples);
  const ClusterLaunch kernel(device, reinterpret_cast<const void*>(single_pass<Boxes, Backward>), 1, group_threads + 32,
                             sizeof(Shared<Boxes, Backward>));
  kernel.run(dim3(book.samples * pass.parts), pass, maps);
}

}  // namespace

void launch_on_hopper(Device device, const SinglePass& pass) {
  constexpr int most_boxes = SinglePass::widest / box_width;
  pass.d_result != nullptr ? launch<most_boxes, true>(device, pass) : launch<most_boxes, false>(device, pass);
}

}  // namespace tessera::kernel
