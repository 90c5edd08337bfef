#pragma once

#include <string_view>

#include <tessera/core/error.h>

namespace tessera {

inline constexpr std::string_view model_advice = "The model does not fit: lower model.embedding, or the model's size.";

/// Returns `work()`. If memory runs out, the error, which says how much was asked for, also gets `advice`.
template <class Work>
auto with_memory_advice(std::string_view advice, const Work& work) {
  try {
    return work();
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>("{}. {}", error.what(), advice);
  }
}

}  // namespace tessera
