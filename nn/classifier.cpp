#include <cmath>

#include <tessera/core/random.h>
#include <tessera/nn/classifier.h>

namespace tessera::nn {

DistributedClassifier::DistributedClassifier(ClassifierOptions options, Group group)
    : options_(std::move(options)), group_(group), range_(class_range(options_.classes, group_.size(), group_.rank())) {
  const int64_t width = options_.features;
  require(width > 0, "DistributedClassifier: `features` is {}, but must be positive", width);
  const TensorOptions full{wide(options_.compute.dtype), options_.compute.device};
  const Tensor rows = empty({range_.count, width}, full);
  if (options_.initializer) {
    options_.initializer(rows, range_.first);
  } else {
    fill_normal(rows, std::sqrt(2 / static_cast<double>(width + options_.classes)),
                {.seed = options_.seed, .purpose = purpose("class rows")}, range_.first * width);
  }

  const bool fc = options_.head.kind == HeadKind::fc;
  weight_ =
      add_parameter("weight", rows, {.copy = fc ? ComputeCopy::rounded : ComputeCopy::unit_rows, .sharded = true});
  if (fc && options_.use_bias) {
    bias_ = add_parameter("bias", zeros({range_.count}, full), {.copy = ComputeCopy::none, .sharded = true});
  }
  to(options_.compute);
}

ClassShard DistributedClassifier::shard() const {
  return {weight_.value(), bias_.value(), weight_.compute_copy(), range_.first, options_.classes};
}

Classification DistributedClassifier::classify(const Tensor& features, const Tensor& labels) const {
  return distributed_classify(features, labels, shard(), options_.head, group_);
}

TopK DistributedClassifier::predict(const Tensor& features, int64_t k) const {
  return distributed_predict(features, k, shard(), options_.head, group_);
}

std::string DistributedClassifier::describe() const {
  return text("DistributedClassifier({}, {} => {})", options_.head.kind == HeadKind::fc ? "fc" : "arcface",
              options_.features, options_.classes);
}

}  // namespace tessera::nn
