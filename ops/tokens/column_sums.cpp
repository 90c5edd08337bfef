#include <tessera/core/kernel/launch.h>
#include <tessera/ops/tokens/column_sums.h>
#include <tessera/ops/tokens/column_sums_kernels.h>

namespace tessera {

void finish_column_sums(Backward& backward, size_t first, const Tensor& partials) {
  backward.beside(first, partials.size(0), [partials](const std::vector<Destination>& destinations) {
    dispatch_wide(partials.dtype(), [&]<class A>() {
      kernel::FinishColumnSums<A> finish{partials.data<A>(), partials.size(1), partials.size(2)};
      for (size_t sum = 0; sum < destinations.size(); ++sum) {
        finish.gradients[sum] = destinations[sum].tensor.data<A>();
        finish.add[sum] = destinations[sum].add;
      }
      kernel::for_each_row(partials.device(), {partials.size(0) * finish.columns, finish.parts}, finish);
    });
  });
}

}  // namespace tessera
