// The operators by name. tessera/torch/ has their schemas, which give the order of the tensors and of the options.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <tessera/ops/discounted/discounted.h>
#include <tessera/ops/encoding/encoding.h>
#include <tessera/ops/geometric/geometric.h>
#include <tessera/train/utilities/gazing.h>

#include "guest.h"
#include "tape.h"

namespace tessera::python {
namespace {

using Tensors = std::vector<Tensor>;

struct Arguments {
  const Tensor& operator[](size_t index) const { return tensors.at(index); }
  template <class T>
  T option(size_t index) const {
    return nb::cast<T>(options[index]);
  }

  Tensors tensors;
  nb::tuple options;
};

Tensors discounted_cumsum(const Arguments& in) {
  const DiscountOptions options{.axis = in.option<int64_t>(1), .done = in[2]};
  const auto sums = [&](const auto& gamma) {
    return in.option<bool>(2) ? discounted_cumsum_right(in[0], gamma, options)
                              : discounted_cumsum_left(in[0], gamma, options);
  };
  if (!in[1].defined()) return {sums(in.option<double>(0))};
  return {in[1].requires_grad() ? sums(in[1]).clone() : sums(in[1])};  // gamma's gradient reads sums that may change
}

Tensors compute(const std::string& name, const Arguments& in) {
  if (name == "discounted_cumsum") return discounted_cumsum(in);
  if (name == "residual") return {residual(in[0], in[1])};
  if (name == "square_squeeze") return {square_squeeze(in[0])};
  if (name == "assign") return {assign(in[0], in[1]).clone()};  // likewise for a softmax
  if (name == "aggregate") return {aggregate(in[1], in[0])};
  if (name == "scaled_l2") return {scaled_l2(in[0], in[1], in[2])};
  if (name == "aggregate_residuals") return {aggregate_residuals(in[2], in[0], in[1])};
  if (name == "encoding") return {encoding(in[0], in[1], in[2])};
  if (name == "window_sum") return {window_sum(in[0], in.option<int64_t>(0))};
  if (name == "geometric_attention_activation") {
    return {geometric_attention_activation(in[0], {in[1], in.option<int64_t>(0), in.option<bool>(1)})};
  }
  if (name == "geometric_attention") {
    return {geometric_attention(in[0], in[1], in[2],
                                {in[3], in[4], in[5], in.option<std::optional<double>>(0), in.option<int64_t>(1),
                                 in.option<bool>(2), in.option<bool>(3)})};
  }
  if (name == "log_sigmoid") {
    const auto [positive, negative] = log_sigmoid(in[0]);
    return {positive, negative};
  }
  require(name == "gazing_positions", "there is no operator '{}'", name);
  const auto [positions, padded] = gazing_positions(in[0], in.option<std::optional<int64_t>>(0));
  return {positions, padded};
}

Tensors take_all(const Guest& guest, const nb::sequence& tensors) {
  Tensors taken;
  for (const nb::handle tensor : tensors) taken.push_back(guest.take(tensor));
  return taken;
}

nb::list give_all(const Guest& guest, const Tensors& tensors) {
  nb::list given;
  for (const Tensor& tensor : tensors) given.append(guest.give(tensor));
  return given;
}

nb::tuple apply_operator(nb::handle host, const std::string& name, const nb::sequence& tensors,
                         const nb::tuple& options, const std::vector<bool>& needs) {
  const Guest guest(host);
  const Arguments arguments{take_all(guest, tensors), options};
  Tape tape(arguments.tensors, needs);
  const Tensors outputs = compute(name, arguments);
  tape.finish(outputs);
  return nb::make_tuple(give_all(guest, outputs), std::move(tape));
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<Tape>(module, "Tape").def("backward", [](const Tape& tape, nb::handle host, const nb::sequence& grads) {
    const Guest guest(host);
    return give_all(guest, tape.backward(take_all(guest, grads)));
  });
  module.def("apply_operator", apply_operator, "The outputs, and a tape for the gradients of the needed tensors.");
}

}  // namespace tessera::python
