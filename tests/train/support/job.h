#pragma once

#include <optional>

#include <sys/types.h>

#include "train/support/small_run.h"

#define SKIP_WITHOUT_MPI() \
  if (!TESSERA_WITH_MPI) GTEST_SKIP() << "built without MPI"

namespace tessera::test {

/// A command on several ranks, under the `mpirun` on PATH. It is ended with this object, if it still runs. Waiting for
/// it throws after two minutes, which only a hang takes.
class Job {
 public:
  Job(int ranks, const Words& command, const std::string& binding = "none");
  /// One process, without a launcher.
  explicit Job(const Words& command);
  ~Job();
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Waits until standard error has `part`.
  void await(const std::string& part);
  /// Waits until `done` says so, and asks often enough to catch a save in the act.
  void wait_until(const std::function<bool()>& done) const;
  pid_t process_of(int rank) const;
  void signal_launcher(int signal) const;
  void signal_rank(int rank, int signal) const;
  /// Waits for the end. The errors are the lines that begin with a rank.
  Outcome finish();

 private:
  bool running();
  std::string log() const { return read_file(scratch_.path() / "log"); }

  TemporaryFolder scratch_;
  pid_t launcher_ = 0;
  bool alone_ = false;
  std::optional<int> status_;
};

std::filesystem::path this_program();
/// The `tessera` beside it, with the arguments that train `run`, or evaluate it.
Words train_command(const SmallRun& run, const Words& overrides);
Words eval_command(const SmallRun& run, const Words& overrides);

}  // namespace tessera::test
