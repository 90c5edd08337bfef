// To read mapped bytes that their file no longer has is a bus error. This turns it into a line that names the file.
#pragma once

#include <csignal>
#include <filesystem>

#include <tessera/train/files/bytes.h>

namespace tessera {

/// `bytes` are the mapping of the open file `descriptor`, until they are forgotten.
void note_mapping(Bytes bytes, int descriptor, const std::filesystem::path& path);
void forget_mapping(Bytes bytes);

/// While it lives, a thread that reads lost bytes ends the process with that line and status 1, unless it has called
/// `read_lost_bytes_as_zeros`. Signals belong to the whole program, so only its command line makes one of these.
class MappingWatch {
 public:
  MappingWatch();
  ~MappingWatch();
  MappingWatch(const MappingWatch&) = delete;
  MappingWatch& operator=(const MappingWatch&) = delete;

 private:
  struct sigaction outer_{};
};

/// For a thread whose results are used only after `require_whole_mappings`, so that a run can still save.
void read_lost_bytes_as_zeros();
/// Under a `MappingWatch`, throws if a file that is mapped has been found shorter than it was.
void require_whole_mappings();

}  // namespace tessera
