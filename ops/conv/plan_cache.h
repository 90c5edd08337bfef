#pragma once

#include <filesystem>
#include <string>

namespace tessera {

/// The engines that timing has chosen on this machine, a file for each problem. Timings vary and engines round
/// differently, so the first choice to be stored stands for every process, even one that was timing at that moment.
class PlanCache {
 public:
  /// `platform` names the GPU and the version of cuDNN. The files lie under $TESSERA_CACHE_DIR, or else
  /// $XDG_CACHE_HOME/tessera or ~/.cache/tessera.
  explicit PlanCache(const std::string& platform);

  /// Empty if there is none.
  std::string find(const std::string& problem) const;
  /// Makes the folder, and says whether choices can be stored in it.
  bool prepare() const;
  /// Stores `engine` unless the problem has one. Returns the one that stands, or nothing if the disk failed.
  std::string settle(const std::string& problem, const std::string& engine) const;

 private:
  std::filesystem::path folder_;
};

}  // namespace tessera
