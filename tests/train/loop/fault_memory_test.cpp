#include <limits>

#include <malloc.h>

#include <tessera/core/allocator.h>
#include <tessera/core/threads.h>
#include <tessera/train/loop/trainer.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

/// The least that the process held at any of some steps, which leaves out what a save or the loader has for a moment.
struct Holdings {
  static constexpr int64_t unseen = std::numeric_limits<int64_t>::max();

  void look(Device device) {
    const auto entries = [](const char* folder) {
      return std::distance(std::filesystem::directory_iterator(folder), {});
    };
    const struct mallinfo2 heap = mallinfo2();
    heap_bytes = std::min(heap_bytes, static_cast<int64_t>(heap.uordblks + heap.hblkhd));
    tensor_bytes = std::min(tensor_bytes, memory_stats(device).reserved);
    files = std::min(files, entries("/proc/self/fd"));
    threads = std::min(threads, entries("/proc/self/task"));
  }

  int64_t heap_bytes = unseen;
  int64_t tensor_bytes = unseen;
  int64_t files = unseen;
  int64_t threads = unseen;
};

TESSERA_DEVICE_SUITE(LongRun);

TEST_P(LongRun, MemoryIsFlatOverTenThousandSteps) {
  const SmallRun run(device());
  const std::vector<std::string> overrides{"train={steps: 10000, log_every: 2, checkpoint_every: 250}",
                                           "eval.every=250",
                                           "model={widths: [4], depths: [1], embedding: 8}",
                                           "data.size=4",
                                           "data.batch_size=4",
                                           "data.workers=2"};
  Holdings early;
  Holdings late;
  int64_t step = 0;
  const auto look = [&] {
    ++step;
    if (step % 20 == 0 && step > 1000 && step <= 2000) early.look(device());
    if (step % 20 == 0 && step > 9000) late.look(device());
    return false;
  };
  // malloc gives a thread 3 kB of its own at its first call, which for one of many may come late.
  const int usual = cpu_threads();
  set_cpu_threads(2);
  train(load_run_config(run.config(), overrides), {.progress = [](std::string_view) {}, .stop_requested = look});
  set_cpu_threads(usual);

  ASSERT_EQ(step, 10'000);
  EXPECT_EQ(late.tensor_bytes, early.tensor_bytes);
  EXPECT_EQ(late.files, early.files);
  EXPECT_LE(late.threads, early.threads);
  RecordProperty("heap", text("{} bytes, then {}", early.heap_bytes, late.heap_bytes));
  if (device().is_cuda()) return;  // whose driver has a heap of its own making
  // The smallest block, 32 bytes, lost at every eighth step would show.
  EXPECT_LT(late.heap_bytes - early.heap_bytes, 32'000);
}

}  // namespace
}  // namespace tessera::test
