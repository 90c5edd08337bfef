#pragma once

#include <tessera/train/cli/cli.h>
#include <tessera/train/logging/metrics.h>

#include "support/support.h"

namespace tessera::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

struct Outcome {
  int status = 0;
  std::string output;               ///< Standard output.
  std::string log;                  ///< Every message, a line each.
  std::vector<std::string> errors;  ///< Those that were errors.
};

/// Runs the `tessera` command in this process.
Outcome run_command(Words arguments, const Registry& registry = builtin_registry(),
                    const std::vector<Command>& extra_commands = {});

::testing::AssertionResult succeeded(const Outcome& outcome);
/// Whether the command ended with `status` and one line of error, which contains `part`.
::testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& part);
::testing::AssertionResult contains(const std::string& whole, const std::string& part);

/// A tiny training of 12 steps, 4 to an epoch, with dropout and augmentation, in a folder of its own.
class SmallRun {
 public:
  explicit SmallRun(Device device = Device::cpu());

  Outcome train(const Words& overrides = {}, const Registry& registry = builtin_registry()) const;
  Outcome eval(const Words& arguments = {}) const;

  /// Writes 8 grey images for each of `classes` below `folder`, and returns them as a config names a set. A class is
  /// easy to learn: its first letter chooses a bright row.
  std::string write_images(const std::string& folder, const Words& classes) const;

  /// The values of `name` in the lines of `split` in metrics.jsonl.
  std::vector<double> logged(const std::string& name, Split split = Split::train) const;
  /// The tensor files of a checkpoint, joined.
  std::string saved_tensors(int64_t step) const;
  std::vector<int64_t> saved_steps() const;

  const TemporaryFolder& scratch() const { return scratch_; }
  std::filesystem::path config() const { return scratch_.path() / "small.yaml"; }
  std::filesystem::path output() const { return scratch_.path() / "run"; }
  std::filesystem::path checkpoint(int64_t step) const { return output() / text("checkpoints/step-{}", step); }

 private:
  TemporaryFolder scratch_;
};

/// The contents of each file below `folder`, by its path from there.
std::map<std::string, std::string> files_below(const std::filesystem::path& folder);

/// The number that `name` has in a flat JSON object.
double json_number(const std::string& object, const std::string& name);

}  // namespace tessera::test
