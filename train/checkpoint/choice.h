#pragma once

#include <cstdint>
#include <string_view>

namespace tessera {

/// Which of a run's checkpoints is meant.
struct CheckpointChoice {
  enum class Kind { best_or_last, best, last, step };

  Kind kind = Kind::best_or_last;
  int64_t step = 0;
};

/// From "best", "last" or a step. No text leaves the choice open. Throws `InputError` for anything else.
CheckpointChoice parse_checkpoint_choice(std::string_view choice);

}  // namespace tessera
