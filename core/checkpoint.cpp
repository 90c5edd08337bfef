// The first call is recorded as usual, and the second only supplies its saved tensors. So `backward` walks the very
// same operations in the same order: sums round alike, and a parameter's hook fires when it would have.
#include <memory>
#include <utility>

#include <tessera/core/autograd.h>
#include <tessera/core/checkpoint.h>
#include <tessera/core/random_replay.h>
#include <tessera/core/saved_tensors.h>

namespace tessera {
namespace {

thread_local bool in_second_call = false;

class SecondCall {
 public:
  SecondCall() : outer_(std::exchange(in_second_call, true)) {}
  ~SecondCall() { in_second_call = outer_; }
  SecondCall(const SecondCall&) = delete;
  SecondCall& operator=(const SecondCall&) = delete;

 private:
  bool outer_;
};

/// The operations of one call.
class Segment {
 public:
  Segment(std::function<Tensor(const Tensor&)> function, const Tensor& x)
      : function_(std::move(function)), x_(x), version_(x.version()), draws_(generator_snapshot(x.device())) {}

  Tensor call() const { return function_(x_); }

  /// Returns the operation's number.
  size_t note(const std::vector<Tensor>& saved) {
    outlines_.push_back(outline_of(saved));
    return outlines_.size() - 1;
  }

  std::vector<Tensor> take(size_t operation) {
    if (function_) recompute();
    return std::move(saved_.at(operation));
  }

 private:
  /// Shapes and versions, which tell if the function took another path, or a parameter was changed meanwhile.
  using Outline = std::vector<std::pair<Shape, int64_t>>;

  static Outline outline_of(const std::vector<Tensor>& saved) {
    Outline outline;
    for (const Tensor& tensor : saved) {
      if (tensor.defined()) outline.emplace_back(tensor.shape(), tensor.version());
    }
    return outline;
  }

  void recompute() {
    require(x_.version() == version_, "checkpoint: its input, {}, was changed in place before backward", x_);
    std::vector<Outline> outlines;
    saved_.clear();
    const SecondCall second_call;
    const ReplayDraws replay(draws_);
    const autograd::SavedTensorHook hook([&](const std::vector<Tensor>& saved) {
      outlines.push_back(outline_of(saved));
      std::vector<Tensor>& kept = saved_.emplace_back();
      for (const Tensor& tensor : saved) kept.push_back(tensor.defined() ? tensor.detach() : tensor);
      return autograd::Unpack();
    });
    call();
    require(outlines == outlines_,
            "checkpoint: the function did something else the second time, or a tensor that it uses was changed in "
            "place before backward");
    function_ = nullptr;
    x_ = {};
  }

  std::function<Tensor(const Tensor&)> function_;
  Tensor x_;
  int64_t version_;
  Tensor draws_;
  std::vector<Outline> outlines_;
  std::vector<std::vector<Tensor>> saved_;
};

}  // namespace

Tensor checkpoint(std::function<Tensor(const Tensor&)> function, const Tensor& x) {
  require(function && x.defined(), "checkpoint: needs a function and its input");
  if (!grad_enabled() || autograd::SavedTensorHook::active()) return function(x);
  const auto segment = std::make_shared<Segment>(std::move(function), x);
  const autograd::SavedTensorHook hook([segment](const std::vector<Tensor>& saved) -> autograd::Unpack {
    return [segment, operation = segment->note(saved)] { return segment->take(operation); };
  });
  return segment->call();
}

bool recomputing() { return in_second_call; }

}  // namespace tessera
