#include <ctime>
#include <fstream>
#include <numeric>

#include <malloc.h>
#include <unistd.h>

#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/data/sets/tar/tar.h>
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

/// The same set as WebDataset's shards, which take 2 KiB for each sample.
void write_shards(const fs::path& folder, int64_t samples) {
  constexpr int64_t per_shard = 2500;
  const auto member = [](const std::string& name, std::string_view data) {
    std::string blocks = name;
    blocks.resize(512);
    blocks.replace(124, 11, text("{:011o}", data.size())).replace(148, 9, "        0");
    blocks.replace(148, 6, text("{:06o}", std::accumulate(blocks.begin(), blocks.end(), 0)));
    blocks.append(data).resize(1024);
    return blocks;
  };
  for (int64_t first = 0; first < samples; first += per_shard) {
    std::ofstream shard(folder / text("faces-{:04}.tar", first / per_shard), std::ios::binary);
    for (int64_t id = first; id < first + per_shard; ++id) {
      shard << member(text("{:08}.cls", id), std::to_string(id / per_class)) << member(text("{:08}.pgm", id), image);
    }
    require(!(shard << std::string(1024, '\0')).flush().fail(), "cannot write to {}", folder);
  }
}

int64_t heap_bytes() {
  const auto heap = ::mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

void measure_opening(std::string_view name, const std::function<DatasetPointer()>& open) {
  const int64_t before = heap_bytes();
  const Stopwatch watch;
  const std::clock_t start = std::clock();
  const DatasetPointer set = open();
  const double seconds = watch.seconds();
  const double cpu_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  print_line(text(R"({{"case": "open {} N={}", "mode": "tessera", "ms": {:.0f}, "cpu_ms": {:.0f}, )"
                  R"("heap_bytes_per_sample": {:.1f}}})",
                  name, set->size(), 1e3 * seconds, 1e3 * cpu_seconds,
                  static_cast<double>(heap_bytes() - before) / set->size()));
}

}  // namespace

void open_sets() {
  for (const int64_t samples : {500'000, 5'000'000}) {
    const Scratch scratch;
    write_sets(scratch.path, samples);
    measure_opening("list", [&] { return open_list({{scratch.path / "list.csv"}}, {}); });
    const DatasetContext run{.run_folder = scratch.path};
    const auto open_records = [&] { return open_recordio({{scratch.path}}, run); };
    measure_opening("recordio", open_records);
    measure_opening("recordio again", open_records);
    fs::remove(scratch.path / "train.idx");
    fs::remove_all(scratch.path / ".tessera");
    measure_opening("recordio without .idx", open_records);
    write_shards(scratch.path, samples);
    for (const char* name : {"tar", "tar again"})
      measure_opening(name, [&] { return open_tar({{scratch.path}}, run); });
  }
}

}  // namespace tessera::bench
