#pragma once

#include <tessera/core/dtype.h>
#include <tessera/core/kernel/walk.h>

namespace tessera::kernel {

template <class To, class From>
struct Copy {
  static constexpr int operands = 2;
  static constexpr int run_width = run_width_of<To, From>;
  To* to;
  const From* from;
  bool add;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    run.map(to, [&](Offsets<2> at) {
      const auto value = static_cast<Wide<To>>(static_cast<Wide<From>>(from[at[1]]));
      return add ? static_cast<To>(to[at[0]] + value) : static_cast<To>(value);
    });
  }
};

template <class T>
struct Fill {
  static constexpr int operands = 1;
  static constexpr int run_width = run_width_of<T>;
  T* to;
  T value;

  TESSERA_HOST_DEVICE void operator()(const auto& run) const {
    run.map(to, [&](Offsets<1>) { return value; });
  }
};

struct Count {
  int64_t* to;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const { to[index] = index; }
};

}  // namespace tessera::kernel
