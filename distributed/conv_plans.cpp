#include <sstream>

#include <tessera/distributed/conv_plans.h>
#include <tessera/ops/conv/plans.h>

namespace tessera {

void agree_on_conv_plans(const Group& group) {
  std::string own;
  for (const auto& [problem, engine] : conv_plans()) own += text("{}\n{}\n", problem, engine);

  ConvPlans agreed;
  for (const std::string& of_rank : group.all_gather_text(own)) {
    std::istringstream lines(of_rank);
    for (std::string problem, engine; std::getline(lines, problem) && std::getline(lines, engine);) {
      agreed.try_emplace(problem, engine);
    }
  }
  restore_conv_plans(agreed);
}

}  // namespace tessera
