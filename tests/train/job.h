#pragma once

#include <optional>

#include <sys/types.h>

#include "train/small_run.h"

namespace tessera::test {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

/// A command on several ranks, under the `mpirun` on PATH. It is ended with this object, if it still runs. Waiting for
/// it throws after two minutes, which only a hang takes.
class Job {
 public:
  Job(int ranks, const Words& command, const std::string& binding = "none");
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Waits until standard error has `part`.
  void await(const std::string& part);
  void signal_launcher(int signal) const;
  void signal_rank(int rank, int signal) const;
  /// Waits for the end. The errors are the lines that begin with a rank.
  Outcome finish();

 private:
  bool running();
  void wait_until(const std::function<bool()>& done) const;
  std::string log() const { return read_file(scratch_.path() / "log"); }

  TemporaryFolder scratch_;
  pid_t launcher_ = 0;
  std::optional<int> status_;
};

std::filesystem::path this_program();
/// The `tessera` beside it, with the arguments that train `run`, or evaluate it.
Words train_command(const SmallRun& run, const Words& overrides);
Words eval_command(const SmallRun& run, const Words& overrides);

}  // namespace tessera::test
