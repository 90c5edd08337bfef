// Each parser of ours as a function of bytes, for libFuzzer and for the test that replays inputs/.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>

namespace tessera::fuzz {

/// What a target is given: the bytes, and a folder in which to make files of them.
struct Input {
  std::string_view bytes;
  std::filesystem::path folder;
};

/// It may refuse its input with an `InputError`. Any other exception is a fault, as is a crash.
struct Target {
  std::string_view name;
  void (*run)(const Input& input);
};

std::span<const Target> targets();

}  // namespace tessera::fuzz
