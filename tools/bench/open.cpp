#include <fstream>

#include <malloc.h>
#include <unistd.h>

#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/logging/stopwatch.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

namespace fs = std::filesystem;

constexpr int64_t per_class = 50;
constexpr std::string_view image = "P5 1 1 9\n1  ";

struct Scratch {
  Scratch() { fs::create_directories(path); }
  ~Scratch() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  fs::path path = fs::temp_directory_path() / text("tessera-bench-{}", ::getpid());
};

/// A list whose first image exists, and the same set in RecordIO with its index.
void write_sets(const fs::path& folder, int64_t samples) {
  struct {
    uint32_t magic = 0xCED7230A, length = 24 + image.size(), labels = 0;
    float label = 0;
    int64_t id = 0, second_id = 0;
  } record;
  std::ofstream list(folder / "list.csv");
  std::ofstream records(folder / "train.rec", std::ios::binary);
  std::ofstream index(folder / "train.idx");
  for (int64_t label = 0; record.id < samples; label = ++record.id / per_class) {
    list << text("faces/id_{0:07}/{1:08}.jpg,id_{0:07}\n", label, record.id);
    index << text("{}\t{}\n", record.id, record.id * (sizeof record + image.size()));
    record.label = static_cast<float>(label);
    records.write(reinterpret_cast<const char*>(&record), sizeof record) << image;
  }
  fs::create_directories(folder / "faces/id_0000000");
  std::ofstream(folder / "faces/id_0000000/00000000.jpg") << image;
  require(list.flush() && records.flush() && index.flush(), "cannot write to {}", folder);
}

int64_t heap_bytes() {
  const auto heap = ::mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

void measure_opening(std::string_view name, const std::function<DatasetPointer()>& open) {
  const int64_t before = heap_bytes();
  const Stopwatch watch;
  const DatasetPointer set = open();
  const double seconds = watch.seconds();
  print_line(text(R"({{"case": "open {} N={}", "mode": "tessera", "ms": {:.0f}, "heap_bytes_per_sample": {:.1f}}})",
                  name, set->size(), 1e3 * seconds, static_cast<double>(heap_bytes() - before) / set->size()));
}

}  // namespace

void open_sets() {
  for (const int64_t samples : {500'000, 5'000'000}) {
    const Scratch scratch;
    write_sets(scratch.path, samples);
    measure_opening("list", [&] { return open_list({{scratch.path / "list.csv"}}, {}); });
    measure_opening("recordio", [&] { return open_recordio({{scratch.path}}, {}); });
    fs::remove(scratch.path / "train.idx");
    measure_opening("recordio without .idx",
                    [&] { return open_recordio({{scratch.path}}, {.run_folder = scratch.path}); });
  }
}

}  // namespace tessera::bench
