#include <tessera/core/random.h>
#include <tessera/nn/classifier.h>
#include <tessera/ops/ops.h>
#include <tessera/train/metrics/retrieval.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

/// Among `count` embeddings, in noisy classes of `class_size`.
void time_retrieval(const std::string& workload, int64_t count, int64_t width, int64_t class_size, Device device) {
  const int64_t classes = count / class_size;
  const Tensor noise = randn({class_size, classes, width}, {.device = device});
  const LabelledEmbeddings set{reshape(randn({classes, width}, noise.options()) + 2 * noise, {count, width}),
                               flatten(expand(arange(classes), {class_size, classes}))};
  const std::string sizes = text("N={} D={} classes of {}", count, width, class_size);
  const MeasureOptions options{.repeats = device.is_cuda() ? 1 : 3, .on_host = true};
  measure(text("{} recall@1 {}", workload, sizes), device, [&] { measure_retrieval(set); }, options);
  measure(text("{} mAP {}", workload, sizes), device, [&] { measure_retrieval(set, {.map = true}); }, options);
}

}  // namespace

void search() {
  const TensorOptions narrow{DType::bfloat16, Device::cuda()};
  {
    const NoGrad no_grad;
    const nn::DistributedClassifier head({.classes = 2'000'000, .features = 512, .compute = narrow});
    const Tensor features = randn({1024, 512}, narrow);
    for (const int64_t k : {1, 5, 100}) {
      measure(text("predict B=1024 C=2000000 k={}", k), narrow.device, [&] { head.predict(features, k); });
    }
  }
  time_retrieval("retrieval", 500'000, 512, 10, narrow.device);
}

void cpu_search() {
  const Tensor queries = randn({1024, 128});
  const Tensor gallery = randn({100'000, 128});
  for (const int64_t k : {5, 500}) {
    measure(text("cpu search Q=1024 N=100000 D=128 k={}", k), Device::cpu(),
            [&] { tessera::search(queries, gallery, k); });
  }
  for (const int64_t class_size : {10, 1000}) time_retrieval("cpu", 20'000, 128, class_size, Device::cpu());
}

}  // namespace tessera::bench
