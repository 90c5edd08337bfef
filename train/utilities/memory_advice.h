#pragma once

#include <new>
#include <string_view>

#include <tessera/core/error.h>

namespace tessera {

inline constexpr std::string_view model_advice =
    "The model does not fit: lower model.embedding, or the model's size. An mlp's and a face network's also follows "
    "data.size.";

/// For a classifier's rows, and for the optimiser's state of them.
inline std::string class_rows_advice(int64_t classes) {
  return text(
      "The rows of the {} classes of data.train do not fit: lower model.embedding, or add ranks on more devices.",
      classes);
}

/// An `OutOfMemory` that already names the setting at fault.
class AdvisedOutOfMemory : public OutOfMemory {
 public:
  using OutOfMemory::OutOfMemory;
};

/// Returns `work()`. If memory runs out, the error also gets `advice`, unless a call within, which knows better, has
/// given its own.
template <class Work>
auto with_memory_advice(std::string_view advice, const Work& work) {
  try {
    return work();
  } catch (const AdvisedOutOfMemory&) {
    throw;
  } catch (const OutOfMemory& error) {
    fail<AdvisedOutOfMemory>("{}. {}", error.what(), advice);
  } catch (const std::bad_alloc&) {
    fail<AdvisedOutOfMemory>("out of host memory. {}", advice);
  }
}

}  // namespace tessera
