// The weight's gradient and its update as one kernel, so that the gradient never reaches memory.
//
// The update is bound by memory and the product by the tensor cores, so they run side by side. A cluster takes 128
// rows at a time, and each of its blocks multiplies out a panel of 256 columns, 64 rows in each of two warpgroups. The
// update needs whole rows, so the rows are dealt out to the blocks. There seven more warps collect their panels, and
// stream the weight and its moments while the next tile is multiplied. The last warp fetches the operands.
#include <algorithm>

#include <tessera/ops/hopper/product.cuh>
#include <tessera/ops/hopper/warpgroup.cuh>
#include <tessera/ops/margin/hopper_kernels.h>
#include <tessera/ops/margin/lane_row.cuh>

namespace tessera::kernel {
namespace {

using namespace hopper;

constexpr int group_rows = 64;
constexpr int tile_rows = 2 * group_rows;
constexpr int panel = 256;
constexpr int multiplying_warps = 8;
constexpr int updating_warps = 7;
static_assert(factor_alignment == box_width);

/// A step takes three boxes: the exponentials, and each half of the panel's factors.
using OperandRing = Ring<Box<tile_rows>, 6>;
static_assert(panel == 2 * tile_rows);

struct Shared {
  OperandRing::Slots operands;
  float gradients[tile_rows][panel];
  OperandRing::Barriers barriers;
  Barrier written[2];
  Barrier read[2];
};

/// Where a column lies in its row of `gradients`, so that a warp's writes meet in no bank.
__device__ int swizzled(int row, int column) { return column ^ row % 4 * 8; }

struct Sources {
  CUtensorMap exponentials[most_micro_batches];
  CUtensorMap factors;
  int ends[most_micro_batches];  ///< Of each micro-batch, among the factors' columns.
};

/// How the work is cut.
struct Layout {
  int count;
  int panels;      ///< As many as a cluster has blocks.
  int dealt_rows;  ///< Of a group's, to each block.
  int tile_stride;

  __device__ static int own_panel() { return __clusterRelativeBlockRank(); }
  __device__ int own_rows() const { return min(dealt_rows, group_rows - own_panel() * dealt_rows); }
  __device__ static int first_row() { return __clusterIdx().x * tile_rows; }
};

__device__ void fetch(const Sources& sources, int columns, const Layout& layout, Shared& shared) {
  OperandRing ring{shared.operands, shared.barriers, layout.panels};
  for (int row = layout.first_row(); row < layout.count; row += layout.tile_stride) {
    for (int column = 0, batch = 0, batch_begin = 0; column < columns; column += box_width) {
      if (column == sources.ends[batch]) batch_begin = column, ++batch;
      ring.fetch(sources.exponentials[batch], {row, column - batch_begin});
      for (int half = 0; half < 2; ++half) {
        ring.fill([&](Box<tile_rows>& box, Barrier& filled) {
          load_box(&box, sources.factors, {layout.own_panel() * panel + half * tile_rows, column}, filled);
        });
      }
    }
  }
}

/// Each lane arrives for itself, in every block. One for a whole warp would do, but racecheck could not follow that.
__device__ __forceinline__ void signal(Barrier& barrier, const Layout& layout, void (Barrier::*arrive_in)(int)) {
  barrier.arrive();
  for (int block = 0; block < layout.panels; ++block) {
    if (block != layout.own_panel()) (barrier.*arrive_in)(block);
  }
}

/// What a row of the product still lacks.
struct RowTerms {
  int first;
  float factor;

  __device__ RowTerms(const GradientFactors& pass, int row)
      : first(row < pass.count ? pass.first_term[row] : -1),
        factor(row < pass.count && pass.row_factors != nullptr ? pass.row_factors[row] : 1) {}
};

__device__ void finish_row(const GradientFactors& pass, Product<panel / 2> (&sums)[2], int half, RowTerms terms,
                           float (&to)[panel]) {
  const auto values = [&](int i) -> float2& { return sums[i / (panel / 16)].values[i % (panel / 16)][half]; };
  if (pass.row_factors != nullptr) {
    const float length = reciprocal(terms.factor);
#pragma unroll
    for (int i = 0; i < panel / 8; ++i) values(i) = {values(i).x * length, values(i).y * length};
  }
  const int first_column = Layout::own_panel() * panel;
  for (int term = terms.first; term >= 0; term = pass.next_term[term]) {
    const float* const from = pass.terms + int64_t{term} * pass.width + first_column + column_of(0);
#pragma unroll
    for (int i = 0; i < panel / 8; ++i) {
      const float2 pair = 8 * i < pass.width - first_column ? *reinterpret_cast<const float2*>(from + 8 * i) : float2{};
      values(i) = {values(i).x + pair.x, values(i).y + pair.y};
    }
  }
#pragma unroll
  for (int i = 0; i < panel / 8; ++i)
    reinterpret_cast<float2&>(to[i / 4 * 32 + swizzled(row_of(half), column_of(i % 4))]) = values(i);
}

/// The product with the side factors, which a warp works out while its group's instructions run.
class SideProduct {
 public:
  /// Column i of the second operand has the factors of a box's step i.
  __device__ void load(const GradientFactors& pass, int column) {
    const bfloat16* const own = pass.side_factors + column + tiles::own_row() % 4 * step_width + tiles::own_column();
    factors_[0] = __ldg(reinterpret_cast<const tiles::Pair*>(own));
    factors_[1] = __ldg(reinterpret_cast<const tiles::Pair*>(own + 8));
  }

  __device__ void add(const Box<group_rows>& box) {
    const RowReader reader(RowReader::share_of(box.values[warp_in_group() * warp_rows + threadIdx.x % warp_rows]),
                           threadIdx.x);
#pragma unroll
    for (int step = 0; step < box_width / step_width; ++step) {
      const bool own = tiles::own_row() == step;
      tiles::multiply_blocks(sums_[0], sums_[1], reader.read(step), own ? factors_[0] : 0, own ? factors_[1] : 0);
    }
  }

  /// Ends a micro-batch.
  __device__ void write(const GradientFactors& pass, int batch, int first_row) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = over_row(sums_[half].x + sums_[half].y, Add{});
      const int row = first_row + row_of(half);
      if (row < pass.count && threadIdx.x % 4 == 0) pass.side_products[int64_t{row} * pass.micro_batches + batch] = sum;
      sums_[half] = {};
    }
  }

 private:
  tiles::Pair factors_[2];
  float2 sums_[2] = {};
};

__device__ void multiply(const GradientFactors& pass, const Sources& sources, const Layout& layout, Shared& shared,
                         int group) {
  OperandRing ring{shared.operands, shared.barriers, layout.panels};
  const bool has_side = pass.side_factors != nullptr && layout.own_panel() == group % layout.panels;
  uint32_t lap = 0;
  for (int row = layout.first_row() + group * group_rows; row - group * group_rows < layout.count;
       row += layout.tile_stride) {
    const RowTerms terms[] = {{pass, row + row_of(0)}, {pass, row + row_of(1)}};
    Product<panel / 2> sums[2];  // with so many threads, one instruction cannot name all these registers
    SideProduct side;
    for (int column = 0, batch = 0; column < pass.factor_columns; column += box_width) {
      if (has_side) side.load(pass, column);
      const int stage = ring.next();
      const auto& exponentials = reinterpret_cast<const Box<group_rows>*>(&ring.slots[stage])[group];
      sums[0].start(exponentials, ring.slots[ring.next()], column > 0);
      sums[1].start(exponentials, ring.slots[ring.next()], column > 0);
      if (has_side) side.add(exponentials);
      sums[0].finish_earlier();
      ring.release(stage + 1);
      sums[0].finish();
      sums[1].finish();
      ring.release(stage);
      ring.release(stage + 2);
      if (has_side && column + box_width == sources.ends[batch]) side.write(pass, batch++, row);
    }
    shared.read[group].wait(lap ^= 1);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      finish_row(pass, sums, half, terms[half], shared.gradients[group * group_rows + row_of(half)]);
    signal(shared.written[group], layout, &Barrier::deliver_to);
  }
}

/// A warp's turn is as many rows as fit in its lanes. The warps take turns over all that the block is dealt.
struct Turn {
  int group_first;  ///< The first scored row of the 64.
  int row;          ///< This lane's, among the block's share of them.

  __device__ int group() const { return group_first / group_rows % 2; }
  __device__ int scored(const Layout& layout) const {
    const int scored = group_first + layout.own_panel() * layout.dealt_rows + row;
    return row < layout.own_rows() && scored < layout.count ? scored : -1;
  }
};

template <class S, bool SecondMoment, int Lanes>
__device__ void update(const UpdateRows<S>& u, const Layout& layout, Shared& shared) {
  const RowStepper step = stepper_of<SecondMoment>(u);
  const auto after = [&](Turn turn) {
    turn.row += updating_warps * 32 / Lanes;
    if (turn.row < layout.dealt_rows) return turn;
    const int stride = turn.group() == 0 ? group_rows : layout.tile_stride - group_rows;
    return Turn{turn.group_first + stride, turn.row - layout.dealt_rows};
  };
  // A warp asks the L2 cache for its next rows, so that few warps keep many bytes in flight. A row that is asked for
  // any earlier is often evicted before its turn.
  const auto look_at = [&](Turn turn) {
    const int lane = threadIdx.x % Lanes;
    const S* const matrix = lane == 0 ? u.weight : lane == 1 ? u.first : lane == 2 ? u.second : nullptr;
    if (matrix == nullptr || turn.scored(layout) < 0) return;
    const int64_t row = u.weight_row(turn.scored(layout));
    if (row >= 0) prefetch(matrix + row * u.width, u.width * sizeof(S));
  };

  Turn turn{layout.first_row(), static_cast<int>(threadIdx.x - 32 * multiplying_warps) / Lanes};
  for (uint32_t share = 0; turn.group_first - turn.group() * group_rows < layout.count; ++share) {
    const int group = share % 2;
    shared.written[group].receive(share / 2 % 2);
    while (turn.group() == group) {
      const Turn next = after(turn);
      const int scored = turn.scored(layout);
      const int row = group * group_rows + layout.own_panel() * layout.dealt_rows + turn.row;
      LaneRow<S, Lanes> own(u, scored >= 0 ? u.weight_row(scored) : -1);
      const float* const start = &shared.gradients[row][swizzled(row, own.first_column())];
      const float* panels[widest_row_in_registers / 32 * Lanes / panel];
#pragma unroll
      for (int i = 0; i < std::size(panels); ++i)
        panels[i] = static_cast<const float*>(__cluster_map_shared_rank(start, min(i, layout.panels - 1)));
      own.template update<SecondMoment>(
          step, [&](int offset) { return load<LaneRow<S, Lanes>::run>(panels[offset / panel] + offset % panel); },
          [&] { look_at(next); });
      own.write_copy();
      turn = next;
    }
    signal(shared.read[group], layout, &Barrier::arrive_in);
  }
}

/// In place of the update, after a failed step. The side products are still due.
__device__ void discard(const Layout& layout, Shared& shared) {
  for (int row = layout.first_row(), lap = 0; row < layout.count; row += layout.tile_stride, lap ^= 1) {
    for (int group = 0; group < 2; ++group) {
      shared.written[group].receive(lap);
      signal(shared.read[group], layout, &Barrier::arrive_in);
    }
  }
}

template <class S, bool SecondMoment, int Lanes>
__global__ void __launch_bounds__(4 * group_threads, 1)
    product_update(const __grid_constant__ GradientFactors pass, const __grid_constant__ UpdateRows<S> u,
                   const __grid_constant__ Sources sources, const __grid_constant__ Layout layout) {
  auto& shared = shared_memory<Shared>();
  if (threadIdx.x == 0) {
    shared.barriers.prepare(multiplying_warps * layout.panels);
    for (Barrier& barrier : shared.written) barrier.expect_arrivals(group_threads * layout.panels);
    for (Barrier& barrier : shared.read) barrier.expect_arrivals(32 * updating_warps * layout.panels);
  }
  publish_barriers();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<160>();
    multiply(pass, sources, layout, shared, group);
    meet_cluster();
  } else {
    shrink_registers<96>();
    if (threadIdx.x / 32 < multiplying_warps + updating_warps) {
      *u.failed_step == 0 ? update<S, SecondMoment, Lanes>(u, layout, shared) : discard(layout, shared);
    } else if (threadIdx.x % 32 == 0) {
      fetch(sources, pass.factor_columns, layout, shared);
    }
    __syncwarp();
    meet_cluster();  // no block may end while another still signals it
  }
}

}  // namespace

template <class S>
void launch_on_hopper(Device device, const GradientFactors& pass, std::span<const StoredExponentials> batches,
                      const UpdateRows<S>& update) {
  Sources sources{.factors = tensor_map(pass.factors, pass.width, pass.factor_columns, tile_rows)};
  for (int batch = 0, end = 0; batch < std::ssize(batches); ++batch) {
    sources.exponentials[batch] = tensor_map(batches[batch].values, pass.count, batches[batch].columns, tile_rows);
    sources.ends[batch] = end += round_up(batches[batch].columns, box_width);
  }
  const int panels = divide_up(pass.width, panel);
  const void* function = choose_variant(
      update, []<bool SecondMoment, int Lanes>(std::bool_constant<SecondMoment>, std::integral_constant<int, Lanes>) {
        return reinterpret_cast<const void*>(product_update<S, SecondMoment, Lanes>);
      });
  const ClusterLaunch kernel(device, function, panels, 4 * group_threads, sizeof(Shared));
  const int clusters = std::min<int64_t>(kernel.resident_clusters(), divide_up(pass.count, tile_rows));
  const Layout layout{pass.count, panels, static_cast<int>(divide_up(group_rows, panels)), clusters * tile_rows};
  kernel.run(dim3(clusters * panels), pass, update, sources, layout);
}

template void launch_on_hopper(Device, const GradientFactors&, std::span<const StoredExponentials>,
                               const UpdateRows<float>&);
template void launch_on_hopper(Device, const GradientFactors&, std::span<const StoredExponentials>,
                               const UpdateRows<bfloat16>&);

}  // namespace tessera::kernel
