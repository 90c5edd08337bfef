#pragma once

#include <tessera/nn/data_parallel.h>

namespace tessera {

/// The module inside a `DataParallel`, or else `module` itself.
inline nn::Module& unwrap_model(nn::Module& module) {
  const auto* wrapper = dynamic_cast<const nn::DataParallel*>(&module);
  return wrapper != nullptr ? unwrap_model(wrapper->module()) : module;
}

inline const nn::Module& unwrap_model(const nn::Module& module) {
  return unwrap_model(const_cast<nn::Module&>(module));
}

}  // namespace tessera
