#include <charconv>

#include <tessera/core/error.h>
#include <tessera/train/checkpoint/choice.h>

namespace tessera {

CheckpointChoice parse_checkpoint_choice(std::string_view choice) {
  using enum CheckpointChoice::Kind;
  if (choice.empty()) return {best_or_last};
  if (choice == "best") return {best};
  if (choice == "last") return {last};
  int64_t number = 0;
  const auto [end, error] = std::from_chars(choice.begin(), choice.end(), number);
  require<InputError>(error == std::errc() && end == choice.end(),
                      "--checkpoint is '{}', but must be 'best', 'last' or a step", choice);
  return {step, number};
}

}  // namespace tessera
