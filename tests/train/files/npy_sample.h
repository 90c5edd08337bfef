#pragma once

#include <string>
#include <vector>

#include <tessera/core/error.h>

namespace tessera::test {

/// A .npy file of version 1, with `type` and `shape` as NumPy spells them.
inline std::string to_npy(const std::string& type, const std::string& shape, const std::string& elements,
                          bool column_major = false) {
  const std::string header =
      text("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}  \n", type, column_major ? "True" : "False", shape);
  return text("\x93NUMPY\1{}{}{}{}{}", '\0', static_cast<char>(header.size()), static_cast<char>(header.size() >> 8),
              header, elements);
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace tessera::test
