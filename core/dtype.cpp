#include <array>

#include <tessera/core/dtype.h>

namespace tessera {

std::string to_string(DType dtype) {
  constexpr std::array names{"float32", "float64", "bfloat16", "int32", "int64", "uint8", "bool"};
  return names.at(static_cast<size_t>(dtype));
}

}  // namespace tessera
