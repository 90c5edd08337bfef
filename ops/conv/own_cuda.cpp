// When a pass takes a kernel of our own, and what that does for its neighbours.
#include <tessera/core/kernel/geometry.h>
#include <tessera/ops/channels.h>
#include <tessera/ops/conv/hopper_kernels.h>
#include <tessera/ops/conv/pass.h>

namespace tessera::conv {
namespace {

using kernel::Convolution;

bool suits(const Pass& pass) { return !pass.is_empty() && kernel::suits_hopper(pass.device(), pass.problem()); }

bool prefers(const Pass& pass, const kernel::Rival& rival) {
  return kernel::prefers_rival(pass.device(), pass.problem(), rival);
}

Tensor empty_sums(const Pass& pass, int64_t planes) {
  return empty({planes, pass.result().size(1), kernel::hopper_conv_parts(pass.device(), pass.problem())},
               wide_options(pass.result()));
}

/// `plain` gives the same bits, so that nothing depends on whether the norm's pass was still there to be taken.
void convolve_after(const NormPass& norm, const Pass& pass, const kernel::ConvEpilogue& epilogue,
                    const kernel::Rival& plain) {
  const kernel::ConvPrologue prologue{norm.x.data<bfloat16>(),  norm.residual.data<bfloat16>(),
                                      norm.table.data<float>(), norm.activated,
                                      norm.y.data<bfloat16>(),  norm.signs.data<uint8_t>()};
  const std::string_view kind = norm.residual.defined() ? "a residual" : norm.activated ? "an activated" : "a";
  const kernel::Rival fused{
      .extras = text("{} after {} norm", plain.extras, kind),
      .run = [&](const Convolution& conv) { kernel::convolve_on_hopper(pass.device(), conv, epilogue, prologue); },
      .against = [&](const Convolution& conv) { norm(), plain.run(conv); }};
  const bool takes = kernel::suits_hopper(pass.device(), pass.problem(), prologue) && prefers(pass, fused);
  (takes ? fused.run : fused.against)(pass.problem());
}

}  // namespace

bool own_output(const Pass& pass, const std::optional<NormPass>& norm) {
  if (!suits(pass)) return false;
  // In training a batch norm nearly always follows, and its moments cost next to nothing here.
  const bool trains = grad_enabled();
  const Tensor sums = trains ? empty_sums(pass, 4) : Tensor{};
  const kernel::ConvEpilogue epilogue{sums.data<float>()};
  const kernel::Rival own{trains ? "moments" : "nothing", trains ? 1 : 0,
                          [&](const Convolution& conv) { kernel::convolve_on_hopper(pass.device(), conv, epilogue); }};
  if (!prefers(pass, own)) return false;
  norm ? convolve_after(*norm, pass, epilogue, own) : own.run(pass.problem());
  if (trains) leave_moments(pass.result(), sums);
  return true;
}

bool own_input_gradient(const Pass& pass, const GradientExtras& extras) {
  if (!suits(pass)) return false;
  const auto [add, subsampled, backward] = extras;
  std::optional<NormBelow> below = backward != nullptr ? norm_below(*backward, 0) : std::nullopt;
  if (below && !kernel::is_aligned(below->x.raw())) below.reset();
  const Tensor sums = below ? empty_sums(pass, 3) : Tensor{};
  kernel::ConvEpilogue epilogue{sums.data<float>(), add, SubsampledGradient::for_kernel<bfloat16>(subsampled)};
  kernel::Rival own{"no sum", 0,
                    [&](const Convolution& conv) { kernel::convolve_on_hopper(pass.device(), conv, epilogue); }};
  if (add) own.extras = "a sum", own.passes_saved = 3;
  if (subsampled != nullptr) own.extras = "a subsampled sum", own.passes_saved = 1;
  if (below) {
    epilogue.norm_input = below->x.data<bfloat16>();
    epilogue.table = below->table.data<float>();
    epilogue.activated = below->activated;
    epilogue.signs = below->signs.data<uint8_t>();
    own.extras += below->signs.defined() ? " and a residual norm" : " and a norm";
    // With the signs, the norm neither reads its residual nor writes that one's gradient.
    own.passes_saved += below->signs.defined() ? 5 : 2;
  }
  if (!prefers(pass, own)) return false;
  own.run(pass.problem());
  if (below) *below->sums = sums;
  pass.result().mark_changed();
  return true;
}

bool own_filter_gradient(const Pass& pass, const Destination& to) {
  if (pass.is_empty() || !kernel::filter_gradient_suits_hopper(pass.device(), pass.problem())) return false;
  const bool direct = to.tensor.dtype() == DType::float32 && can_write_to(to.tensor);
  const kernel::Rival own{"float32 sums", 2, [&](const Convolution& conv) {
                            kernel::filter_gradient_on_hopper(pass.device(), conv, direct && to.add);
                          }};
  if (!prefers(pass, own)) return false;
  const Tensor sums = direct ? to.tensor : empty_channels_last(to.tensor.shape(), wide_options(pass.result()));
  Convolution conv = pass.problem();
  conv.w = sums.raw();
  own.run(conv);
  direct ? sums.mark_changed() : store(to, sums);
  return true;
}

}  // namespace tessera::conv
