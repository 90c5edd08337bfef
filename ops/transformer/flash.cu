// FlashAttention (Dao, 2023). A block owns 64 tokens of one head, and streams the head's other tokens past them.
//
// The backward pass is two kernels, one that owns queries and one that owns keys. Both compute the weights again, but
// no sum crosses a block, so there are no atomics and the bits repeat.
#include <numbers>

#include <tessera/ops/transformer/flash_kernels.h>
#include <tessera/ops/warp_rows.cuh>

namespace tessera::kernel {
namespace {

using namespace tiles;

constexpr int tile_tokens = 64;
constexpr int threads = tile_tokens / warp_rows * 32;
constexpr float log2e = std::numbers::log2e_v<float>;

enum Part { queries, keys, values };

/// This block's head, and this warp's tokens in it.
struct Place {
  const FlashAttention& pass;
  unsigned block = blockIdx.x;
  unsigned tiles = (pass.tokens + tile_tokens - 1) / tile_tokens;
  unsigned matrix = block / tiles;
  int first = block % tiles * tile_tokens + threadIdx.x / 32 * warp_rows;

  /// Of a tensor [B, N, parts, heads, D].
  template <class T>
  __device__ RowsIn<T> rows(T* tensor, int part, int parts) const {
    const int64_t stride = int64_t{parts} * pass.heads * pass.head_size;
    const int64_t sample = matrix / pass.heads;
    return {tensor + sample * pass.tokens * stride + (part * pass.heads + matrix % pass.heads) * pass.head_size, stride,
            pass.tokens, pass.head_size};
  }
  __device__ RowsIn<const bfloat16> input(Part part) const { return rows(pass.qkv, part, 3); }
  __device__ RowsIn<bfloat16> gradient(Part part) const { return rows(pass.dqkv, part, 3); }
  __device__ RowsIn<const bfloat16> doutput() const { return rows(pass.doutput, 0, 1); }

  __device__ int token(int half) const { return first + own_row() + 8 * half; }
  /// In a tensor [B, heads, N].
  __device__ int64_t index(int token) const { return int64_t{matrix} * pass.tokens + token; }
};

/// A short sequence's block lasts only a few times the latency of device memory. So each asks the L2 cache for the
/// tokens of one that starts about a wave later.
__device__ void look_ahead(const FlashAttention& pass, bool gradient, bool output) {
  const Place later{pass, blockIdx.x + pass.lead};
  const int token = later.first + threadIdx.x % warp_rows;
  const int column = threadIdx.x / warp_rows % 2 * 64;
  if (pass.lead == 0 || later.block >= gridDim.x || token >= pass.tokens || column >= pass.head_size) return;
  const auto ask = [&](const RowsIn<const bfloat16>& rows) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(rows.at(token, column)));
  };
  ask(later.input(queries)), ask(later.input(keys)), ask(later.input(values));
  if (gradient) ask(later.doutput());
  if (output) ask(later.rows<const bfloat16>(pass.output, 0, 1));
}

template <int D>
struct Stage {
  SharedRows<tile_tokens, D> first;
  SharedRows<tile_tokens, D> second;
  float2 terms[tile_tokens];
};

/// Two matrices of a head, and perhaps two numbers for each token, a tile at a time.
template <int D>
struct Stream {
  const Place& place;
  RowsIn<const bfloat16> first;
  RowsIn<const bfloat16> second;
  const float2* terms = nullptr;

  __device__ void fetch(int tile) const {
    Stage<D>& stage = block_memory<Stage<D>[2]>()[tile % 2];
    stage.first.template fetch<threads>(first, tile * tile_tokens);
    stage.second.template fetch<threads>(second, tile * tile_tokens);
    if (terms == nullptr || threadIdx.x >= tile_tokens) return;
    const int token = tile * tile_tokens + threadIdx.x;
    copy_later<8>(stage.terms + threadIdx.x, terms + min(token, first.rows - 1), token < first.rows);
  }

  /// After `fetch(0)`, calls `visit(width, stage, row, present)` for `width` rows of a stage at a time. That is `Width`,
  /// but 16 in a last tile that is not full, of which only the first `present` exist.
  template <int Width>
  __device__ void each(const auto& visit) const {
    for (int tile = 0; tile < place.tiles; ++tile) {
      await_copies();
      if (tile + 1 < place.tiles) fetch(tile + 1);
      if (place.first >= first.rows) continue;
      const Stage<D>& stage = block_memory<Stage<D>[2]>()[tile % 2];
      const int left = first.rows - tile * tile_tokens;
      if (left >= tile_tokens) {
#pragma unroll
        for (int row = 0; row < tile_tokens; row += Width) visit(std::integral_constant<int, Width>{}, stage, row, Width);
      } else {
#pragma unroll 1
        for (int row = 0; row < left; row += 16) visit(std::integral_constant<int, 16>{}, stage, row, left - row);
      }
    }
  }
};

/// The scores of a warp's queries, with minus infinity for the keys that are not `present`.
template <int Width, int D>
__device__ WarpSums<Width> scores_of(const WarpRows<D>& q, const Stage<D>& stage, int row, int present) {
  WarpSums<Width> scores;
  scores.add_dots(q, stage.first, row);
  if (present < Width) {
    scores.each([&](int block, int, float2& pair) {
      if (8 * block + own_column() >= present) pair.x = -infinity<float>;
      if (8 * block + own_column() + 1 >= present) pair.y = -infinity<float>;
    });
  }
  return scores;
}

template <int D>
__global__ void __launch_bounds__(threads, D <= 64 ? 4 : 2) attend(const __grid_constant__ FlashAttention pass) {
  const Place place{pass};
  const Stream<D> stream{place, place.input(keys), place.input(values)};
  stream.fetch(0);
  look_ahead(pass, /*gradient=*/false, /*output=*/false);
  const auto q = WarpRows<D>::load(place.input(queries), place.first);
  const float scale = pass.scale * log2e;
  float tops[] = {-infinity<float>, -infinity<float>};  // in powers of two
  float totals[] = {0, 0};
  WarpSums<D> output;
  stream.template each<64>([&]<int Width>(std::integral_constant<int, Width>, const Stage<D>& stage, int row, int present) {
    WarpSums<Width> scores = scores_of<Width>(q, stage, row, present);
    float best[] = {-infinity<float>, -infinity<float>};
    scores.each([&](int, int half, float2 pair) { best[half] = fmaxf(best[half], fmaxf(pair.x, pair.y)); });
    float kept[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = fmaxf(tops[half], scale * over_row(best[half], [](float a, float b) { return fmaxf(a, b); }));
      kept[half] = power_of_two(tops[half] - top);
      tops[half] = top;
      totals[half] *= kept[half];
    }
    scores.each([&](int, int half, float2& pair) {
      pair = {power_of_two(fmaf(pair.x, scale, -tops[half])), power_of_two(fmaf(pair.y, scale, -tops[half]))};
      totals[half] += pair.x + pair.y;
    });
    output.each([&](int, int half, float2& pair) { pair = {pair.x * kept[half], pair.y * kept[half]}; });
    output.add_mixture(scores.rounded(), stage.second, row);
  });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    totals[half] = over_row(totals[half], Add{});
    if (place.token(half) < pass.tokens && own_column() == 0)
      pass.logsumexp[place.index(place.token(half))] = (tops[half] + log2f(totals[half])) / log2e;
  }
  output.rounded(1 / totals[0], 1 / totals[1]).save(place.rows(pass.output, 0, 1), place.first);
}

/// Also leaves two terms of each query: its logsumexp in powers of two, and the mean gradient of its weights.
template <int D>
__global__ void __launch_bounds__(threads, D <= 64 ? 4 : 2) attend_back_to_queries(const __grid_constant__ FlashAttention pass) {
  const Place place{pass};
  const Stream<D> stream{place, place.input(keys), place.input(values)};
  stream.fetch(0);
  look_ahead(pass, /*gradient=*/true, /*output=*/true);
  const auto q = WarpRows<D>::load(place.input(queries), place.first);
  const auto dy = WarpRows<D>::load(place.doutput(), place.first);
  const auto y = WarpRows<D>::load(place.rows<const bfloat16>(pass.output, 0, 1), place.first);
  float2 terms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int64_t at = place.index(min(place.token(half), pass.tokens - 1));
    terms[half] = {pass.logsumexp[at] * log2e, dy.dot(y, half)};
    if (place.token(half) < pass.tokens && own_column() == 0) reinterpret_cast<float2*>(pass.query_terms)[at] = terms[half];
  }
  const float scale = pass.scale * log2e;
  WarpSums<D> dq;
  stream.template each<32>([&]<int Width>(std::integral_constant<int, Width>, const Stage<D>& stage, int row, int present) {
    WarpSums<Width> scores = scores_of<Width>(q, stage, row, present);
    WarpSums<Width> dweights;
    dweights.add_dots(dy, stage.second, row);
    scores.each([&](int block, int half, float2& pair) {
      const float2 dweight = dweights.values[block][half];
      pair = {power_of_two(fmaf(pair.x, scale, -terms[half].x)) * (dweight.x - terms[half].y),
              power_of_two(fmaf(pair.y, scale, -terms[half].x)) * (dweight.y - terms[half].y)};
    });
    dq.add_mixture(scores.rounded(), stage.first, row);
  });
  dq.rounded(pass.scale, pass.scale).save(place.gradient(queries), place.first);
}

/// Here the scores are transposed. A query past the end is all zeros, and so adds nothing.
template <int D>
__global__ void __launch_bounds__(threads, D <= 64 ? 3 : 2) attend_back_to_keys(const __grid_constant__ FlashAttention pass) {
  const Place place{pass};
  const Stream<D> stream{place, place.input(queries), place.doutput(), reinterpret_cast<const float2*>(pass.query_terms) + place.index(0)};
  stream.fetch(0);
  look_ahead(pass, /*gradient=*/true, /*output=*/false);
  const auto k = WarpRows<D>::load(place.input(keys), place.first);
  const auto v = WarpRows<D>::load(place.input(values), place.first);
  const float scale = pass.scale * log2e;
  WarpSums<D> dk;
  WarpSums<D> dv;
  stream.template each<(D <= 96 ? 32 : 16)>([&]<int Width>(std::integral_constant<int, Width>, const Stage<D>& stage, int row, int) {
    WarpSums<Width> weights;
    WarpSums<Width> dscores;
    weights.add_dots(k, stage.first, row);
    dscores.add_dots(v, stage.second, row);
    weights.each([&](int block, int half, float2& pair) {
      const float4 terms = *reinterpret_cast<const float4*>(stage.terms + row + 8 * block + own_column());
      float2& dscore = dscores.values[block][half];
      pair = {power_of_two(fmaf(pair.x, scale, -terms.x)), power_of_two(fmaf(pair.y, scale, -terms.z))};
      dscore = {pair.x * (dscore.x - terms.y), pair.y * (dscore.y - terms.w)};
    });
    dv.add_mixture(weights.rounded(), stage.second, row);
    dk.add_mixture(dscores.rounded(), stage.first, row);
  });
  dk.rounded(pass.scale, pass.scale).save(place.gradient(keys), place.first);
  dv.rounded().save(place.gradient(values), place.first);
}

/// A head is padded to the next multiple of 32.
template <int D = 32>
void launch(Device device, const FlashAttention& pass, bool backward) {
  if constexpr (D < widest_flash_head) {
    if (pass.head_size > D) return launch<D + 32>(device, pass, backward);
  }
  const auto run = [&](void (*kernel)(FlashAttention)) {
    const int64_t blocks = pass.samples * pass.heads * divide_up(pass.tokens, tile_tokens);
    launch_with_memory(device, kernel, blocks, threads, sizeof(Stage<D>[2]), pass);
  };
  if (!backward) return run(attend<D>);
  run(attend_back_to_queries<D>);
  run(attend_back_to_keys<D>);
}

}  // namespace

void attend_in_tiles(Device device, const FlashAttention& pass) { launch(device, pass, /*backward=*/false); }
void attend_back_in_tiles(Device device, const FlashAttention& pass) { launch(device, pass, /*backward=*/true); }

}  // namespace tessera::kernel
