#include <mutex>

#include <tessera/ops/conv/plans.h>

namespace tessera {
namespace {

std::mutex mutex;

ConvPlans& table() {
  static ConvPlans plans;
  return plans;
}

}  // namespace

ConvPlans conv_plans() {
  const std::scoped_lock lock(mutex);
  return table();
}

void restore_conv_plans(const ConvPlans& plans) {
  for (const auto& [problem, engine] : plans) record_conv_plan(problem, engine);
}

std::string find_conv_plan(const std::string& problem) {
  const std::scoped_lock lock(mutex);
  const auto found = table().find(problem);
  return found == table().end() ? "" : found->second;
}

void record_conv_plan(const std::string& problem, const std::string& engine) {
  const std::scoped_lock lock(mutex);
  table()[problem] = engine;
}

}  // namespace tessera
