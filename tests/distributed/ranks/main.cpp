// The tests in this folder run on every rank of a job, and any rank's failure fails it.
#include <cstdlib>

#include <gtest/gtest.h>

#include <tessera/core/threads.h>
#include <tessera/distributed/job.h>

#include "support/support.h"

namespace ts = tessera;

namespace {

/// No test can come after MPI has shut down, so this runs as a process that has passed exits.
void check_that_late_calls_throw(int status, void* /*unused*/) {
  if (status != 0 || ts::Group::world().size() == 1) return;
  const auto refused = ts::test::throws([] { ts::Group::world().barrier(); }, "MPI has already been shut down");
  if (refused) return;
  std::fputs(refused.message(), stderr);
  std::_Exit(1);
}

}  // namespace

int main(int argc, char** argv) try {
  ::testing::InitGoogleTest(&argc, argv);
  on_exit(check_that_late_calls_throw, nullptr);  // before MPI starts, and so run after it ends
  const ts::Group world = ts::Group::world();
  world.set_timeout(60);
  ts::set_cpu_threads(1);
  ts::let_ranks_share_gpus(world);
  const int status = RUN_ALL_TESTS();
  world.barrier();
  return status;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
