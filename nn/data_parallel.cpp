#include <algorithm>

#include <tessera/core/autograd.h>
#include <tessera/nn/data_parallel.h>
#include <tessera/nn/layers.h>

namespace tessera::nn {
namespace {

/// Parameters whose gradients lie side by side.
struct Bucket {
  std::vector<Parameter> parameters;
  FlatPart span;
  int64_t awaited = 0;
};

/// Last parameters first, which is the order in which a backward pass finishes them.
std::vector<Bucket> make_buckets(std::vector<Parameter> parameters, int64_t bytes) {
  std::reverse(parameters.begin(), parameters.end());
  std::vector<Bucket> buckets;
  for (const Parameter& parameter : parameters) {
    if (parameter.options().sharded || !parameter.trainable()) continue;
    const FlatPart& own = parameter.flat_gradient();
    const FlatPart* last = buckets.empty() ? nullptr : &buckets.back().span;
    if (last == nullptr || last->buffer.raw() != own.buffer.raw() || last->begin != own.end ||
        (last->end - last->begin) * size_of(own.buffer.dtype()) >= bytes) {
      buckets.push_back({.span = own});
    }
    buckets.back().span.begin = own.begin;
    buckets.back().parameters.push_back(parameter);
    ++buckets.back().awaited;
  }
  return buckets;
}

/// The sums of one backward pass. Buckets leave in their own order, whatever order they fill in, so ranks agree.
class Reduction {
 public:
  Reduction(const Group& group, std::vector<Bucket> buckets) : group_(group), buckets_(std::move(buckets)) {
    for (Bucket& bucket : buckets_) {
      for (const Parameter& parameter : bucket.parameters) {
        leaves_.push_back(parameter.value());
        outer_hooks_.push_back(leaf_gradient(leaves_.back()).hook);
        leaf_gradient(leaves_.back()).hook = [this, &bucket, outer = outer_hooks_.back()] {
          if (outer) outer();
          --bucket.awaited;
          while (transfers_.size() < buckets_.size() && buckets_[transfers_.size()].awaited == 0) send_next();
        };
      }
    }
  }

  Reduction(const Reduction&) = delete;
  Reduction& operator=(const Reduction&) = delete;

  ~Reduction() {  // NOLINT(bugprone-exception-escape): the leaves were leaves when the hooks were set
    for (size_t i = 0; i < leaves_.size(); ++i) leaf_gradient(leaves_[i]).hook = std::move(outer_hooks_[i]);
  }

  void finish() {
    while (transfers_.size() < buckets_.size()) send_next();
    for (Transfer& transfer : transfers_) transfer.wait();

    // A parameter has a gradient if any rank gave it one. If none did, the optimiser skips it, as it would alone.
    const Tensor written = empty({std::ssize(leaves_)}, {.dtype = DType::boolean});
    for (size_t i = 0; i < leaves_.size(); ++i) written.data<bool>()[i] = leaf_gradient(leaves_[i]).written;
    group_.all_reduce(written, ReduceOp::max, written);
    for (size_t i = 0; i < leaves_.size(); ++i) leaf_gradient(leaves_[i]).written = written.data<bool>()[i];
  }

 private:
  void send_next() {
    const Bucket& bucket = buckets_[transfers_.size()];
    for (const Parameter& parameter : bucket.parameters) {
      if (!parameter.grad().defined()) leaf_gradient(parameter.value()).dense.fill(0);
    }
    const Tensor flat = bucket.span.buffer.as_strided({bucket.span.end - bucket.span.begin}, {1}, bucket.span.begin);
    transfers_.push_back(group_.start_all_reduce(flat, ReduceOp::sum, flat));
  }

  const Group& group_;
  std::vector<Bucket> buckets_;
  std::vector<Tensor> leaves_;
  std::vector<std::function<void()>> outer_hooks_;
  std::vector<Transfer> transfers_;
};

/// Sends the tensors of each type as one message, since a call costs more than most of them do.
void broadcast_together(const std::vector<Tensor>& tensors, const Group& group) {
  std::map<DType, std::vector<Tensor>> by_type;
  for (const Tensor& tensor : tensors) by_type[tensor.dtype()].push_back(tensor);
  for (const auto& [dtype, alike] : by_type) {
    int64_t total = 0;
    for (const Tensor& tensor : alike) total += tensor.numel();
    const auto for_each_part = [&, &alike = alike](const Tensor& message, const auto& visit) {
      int64_t offset = 0;
      for (const Tensor& tensor : alike) {
        visit(tensor, message.as_strided(tensor.shape(), contiguous_strides(tensor.shape()), offset));
        offset += tensor.numel();
      }
    };
    const Tensor own = empty({total}, alike.front().options());
    for_each_part(own, [](const Tensor& tensor, const Tensor& part) { store({part}, tensor); });
    for_each_part(group.broadcast(own), [](const Tensor& tensor, const Tensor& part) { store({tensor}, part); });
  }
}

}  // namespace

DataParallel::DataParallel(std::shared_ptr<Module> module, Group group, DataParallelOptions options)
    : module_(add_module("module", std::move(module))), group_(std::move(group)), options_(options) {
  if (group_.size() == 1) return;
  std::vector<Tensor> masters;
  for (const Parameter& parameter : parameters()) {
    if (!parameter.options().sharded) masters.push_back(parameter.master());
  }
  broadcast_together(masters, group_);
  broadcast_buffers();
  for (const Parameter& parameter : parameters()) parameter.compute_copy();
}

void DataParallel::backward(const Tensor& loss) {
  if (group_.size() == 1) return loss.backward();
  // Made anew for each pass, since parameters may have been frozen, thawed or moved. A replay runs none of this.
  Reduction reduction(group_, make_buckets(parameters(), options_.bucket_bytes));
  loss.backward();
  reduction.finish();
}

void DataParallel::broadcast_buffers() const {
  if (group_.size() == 1) return;
  std::vector<Tensor> all;
  for (const auto& [name, buffer] : buffers()) all.push_back(buffer);
  broadcast_together(all, group_);
}

std::string DataParallel::describe() const { return text("DataParallel({} ranks)", group_.size()); }

void synchronize_batch_norm(Module& module, const Group& group) {
  if (auto* norm = dynamic_cast<BatchNorm*>(&module)) norm->synchronize(group);
  for (Module* child : module.children()) synchronize_batch_norm(*child, group);
}

}  // namespace tessera::nn
