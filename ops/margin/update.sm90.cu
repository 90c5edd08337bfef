// The weight's gradient and its update as one kernel, so that the gradient never reaches memory.
//
// The update is bound by memory and the product by the tensor cores, so they run side by side. A cluster takes 128
// rows at a time, and each of its blocks multiplies out a panel of 256 columns, 64 rows in each of two warpgroups. The
// update needs whole rows, so the groups deal theirs out to the blocks of the cluster. There seven more warps stream the
// weight and its moments while the next tile is multiplied. The last warp fetches the operands.
#include <algorithm>
#include <cstdlib>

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

struct Operands {
  Box<group_rows> exponentials[2];
  Box<panel / 2> factors[2];
};
using OperandRing = Ring<Operands, 3>;

struct Shared {
  OperandRing::Slots operands;
  bfloat16 gradients[2][22 * 3 * panel];  ///< For each group: this block's rows, of which 22 of 3 panels take most room.
  OperandRing::Barriers barriers;
  Barrier written[2];
  Barrier read[2];
};

struct Sources {
  CUtensorMap exponentials[most_micro_batches];
  CUtensorMap factors;
  int ends[most_micro_batches];  ///< Of each micro-batch, among the factors' columns.
  int knob;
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

/// Goes through the boxes of exponentials in the order of their use.
struct Cursor {
  int row;
  int column = 0;
  int batch = 0;
  int batch_begin = 0;

  __device__ void advance(const Sources& sources, int columns, const Layout& layout) {
    column += box_width;
    if (column == sources.ends[batch]) batch_begin = column, ++batch;
    if (column == columns) *this = {row + layout.tile_stride};
  }
  __device__ Corner corner() const { return {row, column - batch_begin}; }
};

/// The ring is too short to hide the latency of device memory, so the L2 cache is asked some steps ahead.
__device__ void fetch(const Sources& sources, int columns, const Layout& layout, Shared& shared) {
  const int lead = sources.knob / 10;
  OperandRing ring{shared.operands, shared.barriers, layout.panels};
  Cursor ahead{layout.first_row()};
  for (int i = 0; i < lead; ++i) ahead.advance(sources, columns, layout);
  for (Cursor at{layout.first_row()}; at.row < layout.count; at.advance(sources, columns, layout)) {
    if (lead > 0 && ring.until_own_turn == 0 && ahead.row < layout.count)
      prefetch_box(sources.exponentials[ahead.batch], ahead.corner());
    ahead.advance(sources, columns, layout);
    ring.fill([&](Operands& operands, Barrier& filled) {
      ring.load_for_all(operands.exponentials, sources.exponentials[at.batch], at.corner(), filled);
      load_box(operands.factors, sources.factors, {layout.own_panel() * panel, at.column}, filled);
    });
  }
}

/// Adds the terms to a group's rows, and sends each to its block.
__device__ void deal_out(const GradientFactors& pass, Product<panel / 2> (&sums)[2], int first_row, const Layout& layout, Shared& shared, int group) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int scored = min(first_row + row_of(half), layout.count - 1);
    const int first_term = pass.first_term[scored];
    const float length = pass.row_factors != nullptr ? reciprocal(pass.row_factors[scored]) : 1;
    const int block = row_of(half) / layout.dealt_rows;
    const int at = (row_of(half) % layout.dealt_rows * layout.panels + layout.own_panel()) * panel;
    const uint32_t row = address_in(block, shared.gradients[group] + at + 4 * tiles::own_column());
    const auto values = [&](int i) -> float2& { return sums[i / (panel / 16)].values[i % (panel / 16)][half]; };
#pragma unroll
    for (int i = 0; i < panel / 8; ++i) values(i) = {values(i).x * length, values(i).y * length};
    for (int term = first_term; term >= 0; term = pass.next_term[term]) {
      const float* const from = pass.terms + int64_t{term} * pass.width + layout.own_panel() * panel + column_of(0);
#pragma unroll
      for (int i = 0; i < panel / 8; ++i) {
        if (8 * i >= pass.width - layout.own_panel() * panel) break;
        const float2 pair = *reinterpret_cast<const float2*>(from + 8 * i);
        values(i) = {values(i).x + pair.x, values(i).y + pair.y};
      }
    }
    __syncwarp();
#pragma unroll
    for (int first = 0; first < panel / 8; first += 4) {
      Pack<tiles::Pair, 4> pairs;
      TESSERA_EACH_LANE
      for (int i = 0; i < 4; ++i) pairs[i] = tiles::pair_of(values(first + i).x, values(first + i).y);
      pairs = tiles::as_run(pairs);
      asm volatile("st.shared::cluster.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(row + 16 * first), "r"(pairs[0]),
                   "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                   : "memory");
    }
    shared.written[group].deliver_to(block);
  }
}

__device__ void multiply(const GradientFactors& pass, const Layout& layout, Shared& shared, int group) {
  OperandRing ring{shared.operands, shared.barriers, layout.panels};
  uint32_t lap = 0;
  for (int row = layout.first_row(); row < layout.count; row += layout.tile_stride) {
    Product<panel / 2> sums[2];  // with so many threads, one instruction cannot name all these registers
    for (int column = 0; column < pass.factor_columns; column += box_width) {
      const int stage = ring.next();
      const Operands& operands = ring.slots[stage];
      sums[0].start(operands.exponentials[group], operands.factors[0], column > 0);
      sums[1].start(operands.exponentials[group], operands.factors[1], column > 0);
      sums[0].finish();
      sums[1].finish();
      ring.release(stage);
    }
    shared.read[group].wait(lap ^= 1);
    deal_out(pass, sums, row + group * group_rows, layout, shared, group);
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
__device__ void update(const UpdateRows<S>& u, const Layout& layout, Shared& shared, int knob) {
  const Stepper<float> step = stepper_of<SecondMoment>(u);
  const auto after = [&](Turn turn) {
    turn.row += updating_warps * 32 / Lanes;
    if (turn.row < layout.dealt_rows) return turn;
    const int stride = turn.group() == 0 ? group_rows : layout.tile_stride - group_rows;
    return Turn{turn.group_first + stride, turn.row - layout.dealt_rows};
  };
  // A warp asks the L2 cache for its next rows, so that few warps keep many bytes in flight. A row that is asked for
  // any earlier is often evicted before its turn.
  const auto look_at = [&](Turn turn, bool weight, bool moments) {
    const int lane = threadIdx.x % Lanes;
    const S* const matrix = lane == 0 ? u.weight : lane == 1 ? u.first : lane == 2 ? u.second : nullptr;
    if (matrix == nullptr || turn.scored(layout) < 0 || !(lane == 0 ? weight : moments)) return;
    const int64_t row = u.weight_row(turn.scored(layout));
    if (row >= 0) prefetch(matrix + row * u.width, u.width * sizeof(S));
  };

  Turn turn{layout.first_row(), static_cast<int>(threadIdx.x - 32 * multiplying_warps) / Lanes};
  for (uint32_t share = 0; turn.group_first - turn.group() * group_rows < layout.count; ++share) {
    const int group = share % 2;
    shared.written[group].receive(share / 2 % 2);
    while (turn.group() == group) {
      const Turn next = after(turn);
      look_at(turn, false, knob != 1);
      look_at(next, knob != 0, knob == 1);
      const int scored = turn.scored(layout);
      const bfloat16* const gradient = shared.gradients[group] + turn.row * layout.panels * panel;
      LaneRow<S, Lanes> own(u, scored >= 0 ? u.weight_row(scored) : -1);
      own.template update<SecondMoment>(step, [&](int column) { return floats_of(load<LaneRow<S, Lanes>::run>(gradient + column)); });
      own.write_copy();
      turn = next;
    }
    __syncwarp();
    if (threadIdx.x % 32 < layout.panels) shared.read[group].arrive_in(threadIdx.x % 32);
  }
}

template <class S, bool SecondMoment, int Lanes>
__global__ void __launch_bounds__(4 * group_threads, 1)
    product_update(const __grid_constant__ GradientFactors pass, const __grid_constant__ UpdateRows<S> u, const __grid_constant__ Sources sources, const __grid_constant__ Layout layout) {
  if (*u.failed_step != 0) return;
  auto& shared = shared_memory<Shared>();
  if (threadIdx.x == 0) {
    shared.barriers.prepare(multiplying_warps * layout.panels);
    for (Barrier& barrier : shared.written) barrier.expect_arrivals(layout.own_rows() * layout.panels * 4);
    for (Barrier& barrier : shared.read) barrier.expect_arrivals(updating_warps * layout.panels);
  }
  publish_barriers();
  if (const int group = warpgroup(); group < 2) {
    grow_registers<160>();
    multiply(pass, layout, shared, group);
    meet_cluster();
  } else {
    shrink_registers<96>();
    if (threadIdx.x / 32 < multiplying_warps + updating_warps) {
      update<S, SecondMoment, Lanes>(u, layout, shared, sources.knob % 10);
    } else if (threadIdx.x % 32 == 0) {
      fetch(sources, pass.factor_columns, layout, shared);
    }
    __syncwarp();
    meet_cluster();  // no block may end while another still signals it
  }
}

}  // namespace

template <class S>
void launch_on_hopper(Device device, const GradientFactors& pass, std::span<const StoredExponentials> batches, const UpdateRows<S>& update) {
  Sources sources{.factors = tensor_map(pass.factors, pass.width, pass.factor_columns, panel)};
  sources.knob = getenv("KU") ? atoi(getenv("KU")) : 42;
  for (int batch = 0, end = 0; batch < std::ssize(batches); ++batch) {
    sources.exponentials[batch] = tensor_map(batches[batch].values, pass.count, batches[batch].columns, tile_rows);
    sources.ends[batch] = end += divide_up(batches[batch].columns, box_width) * box_width;
  }
  const int panels = divide_up(pass.width, panel);
  const void* function = choose_variant(update, []<bool SecondMoment, int Lanes>(std::bool_constant<SecondMoment>, std::integral_constant<int, Lanes>) {
    return reinterpret_cast<const void*>(product_update<S, SecondMoment, Lanes>);
  });
  const ClusterLaunch kernel(device, function, panels, 4 * group_threads, sizeof(Shared));
  const int clusters = std::min<int64_t>(kernel.resident_clusters(), divide_up(pass.count, tile_rows));
  const Layout layout{pass.count, panels, static_cast<int>(divide_up(group_rows, panels)), clusters * tile_rows};
  kernel.run(dim3(clusters * panels), pass, update, sources, layout);
}

template void launch_on_hopper(Device, const GradientFactors&, std::span<const StoredExponentials>, const UpdateRows<float>&);
template void launch_on_hopper(Device, const GradientFactors&, std::span<const StoredExponentials>, const UpdateRows<bfloat16>&);

}  // namespace tessera::kernel
