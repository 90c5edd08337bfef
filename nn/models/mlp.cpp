#include <utility>

#include <tessera/nn/models/mlp.h>

namespace tessera::nn {

Mlp::Mlp(const MlpOptions& options) {
  add<Flatten>();
  int64_t inputs = options.inputs;
  for (const int64_t width : options.widths) {
    add<Linear>(std::exchange(inputs, width), width);
    add<ReLU>();
    add<Dropout>(options.dropout);
  }
  add<Linear>(inputs, options.embedding);
}

}  // namespace tessera::nn
