#include <cstdlib>
#include <fstream>

#include <unistd.h>

#include <tessera/core/cache_folder.h>
#include <tessera/ops/conv/plan_cache.h>

namespace tessera {

PlanCache::PlanCache(const std::string& platform) : folder_(cache_folder()) {
  if (!folder_.empty()) folder_ = folder_ / "convolutions" / platform;
}

std::string PlanCache::find(const std::string& problem) const {
  std::string engine;
  if (!folder_.empty()) std::getline(std::ifstream(folder_ / problem), engine);
  return engine;
}

bool PlanCache::prepare() const {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  return access(folder_.c_str(), W_OK) == 0;
}

std::string PlanCache::settle(const std::string& problem, const std::string& engine) const {
  std::string aside = folder_ / ".new-XXXXXX";
  if (const int file = mkstemp(aside.data()); file >= 0) {
    const bool whole = write(file, engine.data(), engine.size()) == std::ssize(engine) && fsync(file) == 0;
    close(file);
    std::error_code ignored;  // a link, unlike a rename, leaves an existing file alone
    if (whole) std::filesystem::create_hard_link(aside, folder_ / problem, ignored);
    std::filesystem::remove(aside, ignored);
  }
  return find(problem);
}

}  // namespace tessera
