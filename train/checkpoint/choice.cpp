#include <tessera/core/error.h>
#include <tessera/train/checkpoint/choice.h>
#include <tessera/train/files/words.h>

namespace tessera {

CheckpointChoice parse_checkpoint_choice(std::string_view choice) {
  using enum CheckpointChoice::Kind;
  if (choice.empty()) return {best_or_last};
  if (choice == "best") return {best};
  if (choice == "last") return {last};
  const std::optional<int64_t> number = to_integer(choice);
  require<InputError>(number.has_value(), "--checkpoint is '{}', but must be 'best', 'last' or a step", choice);
  return {step, *number};
}

}  // namespace tessera
