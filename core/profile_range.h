#pragma once

namespace tessera {

/// Marks its own lifetime as an NVTX range, which Nsight shows. Without a profiler or CUDA it does nothing.
class ProfileRange {
 public:
  explicit ProfileRange(const char* name);
  ~ProfileRange();
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
};

}  // namespace tessera
