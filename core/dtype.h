#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#include <tessera/core/bfloat16.h>

namespace tessera {

enum class DType { float32, float64, bfloat16, int32, int64, uint8, boolean };

std::string to_string(DType dtype);

constexpr bool is_floating(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::bfloat16;
}

/// The type that values of `dtype` are computed and accumulated in.
constexpr DType wide(DType dtype) { return dtype == DType::bfloat16 ? DType::float32 : dtype; }

template <class T>
using Wide = std::conditional_t<std::is_same_v<T, bfloat16>, float, T>;

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) return DType::float32;
  if constexpr (std::is_same_v<T, double>) return DType::float64;
  if constexpr (std::is_same_v<T, bfloat16>) return DType::bfloat16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::int32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::int64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::uint8;
  if constexpr (std::is_same_v<T, bool>) return DType::boolean;
}

/// Calls `body.operator()<T>()` with the C++ type of `dtype`, which the caller has checked to be floating.
template <class Body>
constexpr decltype(auto) dispatch_floating(DType dtype, const Body& body) {
  if (dtype == DType::float64) return body.template operator()<double>();
  if (dtype == DType::bfloat16) return body.template operator()<bfloat16>();
  return body.template operator()<float>();
}

/// Calls `body.operator()<A>()` with float or double: the type that the floating `dtype` is computed in.
template <class Body>
constexpr decltype(auto) dispatch_wide(DType dtype, const Body& body) {
  if (dtype == DType::float64) return body.template operator()<double>();
  return body.template operator()<float>();
}

/// Calls `body.operator()<T>()` with the C++ type of `dtype`.
template <class Body>
constexpr decltype(auto) dispatch(DType dtype, const Body& body) {
  if (dtype == DType::int32) return body.template operator()<int32_t>();
  if (dtype == DType::int64) return body.template operator()<int64_t>();
  if (dtype == DType::uint8) return body.template operator()<uint8_t>();
  if (dtype == DType::boolean) return body.template operator()<bool>();
  return dispatch_floating(dtype, body);
}

/// Bytes per element.
constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::float64 || dtype == DType::int64) return 8;
  if (dtype == DType::float32 || dtype == DType::int32) return 4;
  return dtype == DType::bfloat16 ? 2 : 1;
}

}  // namespace tessera
