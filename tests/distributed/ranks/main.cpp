// The tests in this folder run on every rank of a job, and any rank's failure fails it.
#include <gtest/gtest.h>

#include <tessera/core/threads.h>
#include <tessera/distributed/job.h>

namespace ts = tessera;

int main(int argc, char** argv) try {
  ::testing::InitGoogleTest(&argc, argv);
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
