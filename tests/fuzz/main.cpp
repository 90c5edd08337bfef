// libFuzzer's entry points. TESSERA_FUZZ_TARGET names the target, and TESSERA_FUZZ_FOLDER a folder of its own.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include <tessera/core/log.h>
#include <tessera/train/files/mapped_file.h>

#include "targets.h"

namespace tessera {

// AddressSanitizer does not see a read past the end of a mapping, so here a file lies on the heap.
MappedFile::MappedFile(const std::filesystem::path& path, const config::Place& named_at) {
  std::ifstream file(path, std::ios::binary);
  named_at.require(file.is_open(), "cannot open '{}'", path);
  size_ = std::filesystem::file_size(path);
  auto* bytes = new uint8_t[size_];
  start_.reset(bytes, std::default_delete<const uint8_t[]>());
  file.read(reinterpret_cast<char*>(bytes), static_cast<std::streamsize>(size_));
}

void MappedFile::expect_random_access() const {}
void MappedFile::prefetch(int64_t, int64_t) const {}

namespace {

const fuzz::Target& chosen_target() {
  const char* name = std::getenv("TESSERA_FUZZ_TARGET");
  const auto found = std::ranges::find(fuzz::targets(), name != nullptr ? name : "", &fuzz::Target::name);
  if (found != fuzz::targets().end() && std::getenv("TESSERA_FUZZ_FOLDER") != nullptr) return *found;
  std::fputs("Set TESSERA_FUZZ_FOLDER to an empty folder, and TESSERA_FUZZ_TARGET to one of:\n", stderr);
  for (const fuzz::Target& target : fuzz::targets()) std::fputs(text("  {}\n", target.name).c_str(), stderr);
  std::_Exit(2);
}

}  // namespace
}  // namespace tessera

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const tessera::fuzz::Target& target = tessera::chosen_target();
  static const std::filesystem::path folder = std::getenv("TESSERA_FUZZ_FOLDER");
  tessera::set_log_sink({});
  try {
    target.run({{reinterpret_cast<const char*>(bytes), size}, folder});
  } catch (const tessera::InputError&) {
    return 0;  // the right answer to most inputs
  }
  return 0;
}
