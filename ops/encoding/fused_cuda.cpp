#include <tessera/core/autograd.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/encoding/fused.h>
#include <tessera/ops/encoding/fused_kernels.h>
#include <tessera/ops/encoding/single_pass_kernels.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/ops/rows.h>

namespace tessera {
namespace {

kernel::Codebook describe(const Tensor& x, const Tensor& codewords, const Tensor& scale) {
  return {.x = x.data<bfloat16>(),
          .codewords = codewords.data<bfloat16>(),
          .scale = scale.data<float>(),
          .samples = x.size(0),
          .length = static_cast<int>(x.size(1)),
          .depth = static_cast<int>(x.size(2)),
          .codes = static_cast<int>(codewords.size(0))};
}

using kernel::SinglePass;

int tiles_of(const kernel::Codebook& book) {
  return static_cast<int>(kernel::divide_up(book.length, SinglePass::tile));
}

void encode_in_single_pass(const kernel::Codebook& book, const Tensor& result) {
  // Whatever the batch, so that a sample keeps its bits.
  SinglePass pass{book, static_cast<int>(kernel::divide_up(tiles_of(book), 8))};
  if (pass.parts == 1) {
    pass.result = result.data<bfloat16>();
    return launch_on_hopper(result.device(), pass);
  }
  const Tensor sums = empty({book.samples, pass.parts, pass.sums_per_part()}, wide_options(result));
  pass.sums = sums.data<float>();
  launch_on_hopper(result.device(), pass);
  launch_on_cuda(result.device(), kernel::SumParts{pass.sums, book.samples, pass.parts, pass.sums_per_part(), nullptr,
                                                   result.data<bfloat16>()});
}

void differentiate_in_single_pass(Backward& b) {
  const Tensor& x = b.saved(0);
  const Tensor d_result = aligned_rows(b.grad(0));
  const Tensor dx = b.needs(0) ? empty(x.shape(), x.options()) : Tensor{};
  const kernel::Codebook book = describe(x, b.saved(1), b.saved(2));
  const auto parts = static_cast<int>(
      kernel::quickest_parts(x.device(), book.samples, tiles_of(book), SinglePass::blocks_at_once(book.depth)));
  SinglePass pass{book, parts, d_result.data<bfloat16>(), dx.data<bfloat16>()};
  const Tensor sums = empty({x.size(0) * pass.parts, pass.sums_per_part()}, wide_options(x));
  const Tensor total = empty({sums.size(1)}, sums.options());
  pass.sums = sums.data<float>();
  launch_on_hopper(x.device(), pass);
  launch_on_cuda(x.device(), kernel::SumParts{pass.sums, 1, sums.size(0), pass.sums_per_part(), total.data<float>()});
  b.give(0, dx);
  b.give(1, total.as_strided(b.saved(1).shape(), {pass.book.depth, 1}));
  b.give(2, total.as_strided({pass.book.codes}, {1}, b.saved(1).numel()));
}

void differentiate(Backward& b, const Tensor& assignments, const Tensor& masses) {
  const Tensor& x = b.saved(0);
  const kernel::Codebook book = describe(x, b.saved(1), b.saved(2));
  const Tensor d_result = aligned_rows(b.grad(0));
  const Tensor pulls = empty_like(assignments);
  const Tensor dx = b.needs(0) ? empty(x.shape(), x.options()) : Tensor{};
  const Tensor d_scale = empty({book.samples * book.descriptor_tiles(), book.codes}, wide_options(x));
  launch_on_cuda(x.device(),
                 kernel::AssignTilesGradient{book, assignments.data<bfloat16>(), d_result.data<bfloat16>(),
                                             pulls.data<bfloat16>(), dx.data<bfloat16>(), d_scale.data<float>()});
  b.give(0, dx);
  if (b.needs(2)) b.give(2, sum(d_scale, {0}));
  if (!b.needs(1)) return;
  const Tensor d_codewords = empty(d_result.shape(), wide_options(x));
  launch_on_cuda(x.device(), kernel::SumResiduals{.book = book,
                                                  .weights = pulls.data<bfloat16>(),
                                                  .masses = masses.data<float>(),
                                                  .d_result = d_result.data<bfloat16>(),
                                                  .d_codewords = d_codewords.data<float>()});
  b.give(1, sum(d_codewords, {0}));
}

}  // namespace

Tensor encode_on_tensor_cores(const Tensor& x, const Tensor& codewords, const Tensor& scale) {
  const std::vector inputs{aligned_rows(x), aligned_rows(codewords), scale.contiguous()};
  const kernel::Codebook book = describe(inputs[0], inputs[1], inputs[2]);
  const Tensor result = empty({book.samples, book.codes, book.depth}, x.options());
  if (book.codes <= SinglePass::most_codes && book.depth <= SinglePass::widest && kernel::is_hopper(x.device())) {
    encode_in_single_pass(book, result);
    record({result}, inputs, inputs, differentiate_in_single_pass);
    return result;
  }
  const Tensor assignments =
      empty({book.samples, book.descriptor_tiles(), book.code_tiles(), kernel::encoding_tile, kernel::encoding_tile},
            x.options());
  const Tensor masses = empty({book.samples, book.codes}, wide_options(x));
  launch_on_cuda(x.device(), kernel::AssignTiles{book, assignments.data<bfloat16>()});
  launch_on_cuda(x.device(), kernel::SumResiduals{book, assignments.data<bfloat16>(), masses.data<float>(),
                                                  result.data<bfloat16>()});
  record({result}, inputs, inputs, [assignments, masses](Backward& b) { differentiate(b, assignments, masses); });
  return result;
}

}  // namespace tessera
