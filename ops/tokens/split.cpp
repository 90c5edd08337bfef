#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/ops/tokens/column_sums.h>
#include <tessera/ops/tokens/split.h>
#include <tessera/ops/tokens/split_kernels.h>

namespace tessera {
namespace {

constexpr std::string_view name = "split_projections";

int64_t padded(int64_t width) { return kernel::round_up(width, kernel::pack_width); }

/// `gradients` are those of `outputs`, or none.
template <class T>
kernel::Parts<T> lay_out(const std::vector<ProjectionPart>& parts, const std::vector<Tensor>& outputs,
                         const std::vector<Tensor>& gradients = {}) {
  kernel::Parts<T> all{.count = static_cast<int>(parts.size())};
  for (int64_t index = 0, first = 0; index < all.count; first += padded(parts[index++].width)) {
    const auto& [width, relu, dropout] = parts[index];
    const Tensor& y = outputs[index];
    const T* dy = gradients.empty() ? nullptr : gradients[index].data<T>();
    const bool packed = kernel::cut_columns(y.device(), 1, width, {y.raw(), dy}).packed;
    all.parts[index] = {first, width, packed, relu, mask_over(name, dropout, y, width), y.data<T>(), dy};
  }
  return all;
}

void join_gradients(Backward& b, const std::vector<ProjectionPart>& parts, const Shape& shape) {
  std::vector<Tensor> outputs;
  std::vector<Tensor> gradients;
  for (size_t index = 0; index < parts.size(); ++index) {
    outputs.push_back(b.saved(index));
    gradients.push_back(b.grad(index).contiguous());
  }
  const Tensor dx = empty(shape, outputs[0].options());
  const kernel::Columns cut = kernel::cut_columns(dx.device(), rows_of(dx).count, shape.back(), {dx.raw()});
  const Tensor sums = empty({1, cut.columns, cut.parts}, wide_options(dx));
  dispatch_floating(dx.dtype(), [&]<class T>() {
    kernel::for_each_column(
        dx.device(), cut,
        kernel::JoinGradients<T>{lay_out<T>(parts, outputs, gradients), dx.data<T>(), sums.data<Wide<T>>()});
  });
  b.give(0, dx);
  finish_column_sums(b, 1, sums);
}

}  // namespace

Tensor join_projections(const std::vector<Tensor>& parts) {
  std::vector<Tensor> pieces;
  for (const Tensor& part : parts) {
    require(part.defined() && part.rank() > 0, "join_projections: needs weights or biases, but got {}", part);
    pieces.push_back(part);
    Shape gap = part.shape();
    gap[0] = padded(gap[0]) - gap[0];
    if (gap[0] > 0) pieces.push_back(zeros(gap, part.options()));
  }
  return concatenate(pieces);
}

std::vector<Tensor> split_projections(const Tensor& x, const Tensor& bias, const std::vector<ProjectionPart>& parts) {
  require_floating(name, x);
  require(!parts.empty() && parts.size() <= kernel::Parts<float>::most, "{}: needs 1 to {} parts, but got {}", name,
          kernel::Parts<float>::most, parts.size());
  Shape widths;
  int64_t columns = 0;
  for (const ProjectionPart& part : parts) {
    require(part.width > 0, "{}: a part's width is {}, but must be positive", name, part.width);
    widths.push_back(part.width);
    columns += padded(part.width);
  }
  require(x.rank() > 0 && x.size(-1) == columns, "{}: the widths {} take {} columns once joined, but got {}", name,
          widths, columns, x);
  if (bias.defined()) require_exactly(name, "the bias", bias, {columns}, wide_options(x));

  const Tensor joint = x.contiguous();
  const Tensor shift = bias.defined() ? bias.contiguous() : bias;
  std::vector<Tensor> outputs;
  for (const int64_t width : widths) {
    Shape shape = x.shape();
    shape.back() = width;
    outputs.push_back(empty(shape, x.options()));
  }
  dispatch_floating(x.dtype(), [&]<class T>() {
    kernel::for_each_column(
        x.device(), kernel::cut_columns(x.device(), rows_of(joint).count, columns, {joint.raw(), shift.raw()}),
        kernel::SplitProjections<T>{lay_out<T>(parts, outputs), joint.data<T>(), shift.data<Wide<T>>()});
  });
  record(outputs, {joint, shift}, outputs,
         [parts, shape = x.shape()](Backward& b) { join_gradients(b, parts, shape); });
  return outputs;
}

}  // namespace tessera
