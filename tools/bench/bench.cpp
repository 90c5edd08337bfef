#include <algorithm>
#include <array>

#include <tessera/core/log.h>
#include <tessera/core/random.h>
#include <tessera/core/threads.h>

#include "bench.h"
#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

struct Workload {
  std::string_view name;
  void (*run)();
  bool needs_gpu = true;
};

constexpr std::array workloads{Workload{"ceilings", ceilings},
                               Workload{"head", head},
                               Workload{"step", step},
                               Workload{"scan", scan},
                               Workload{"attention", attention},
                               Workload{"router", router},
                               Workload{"encoding", encoding},
                               Workload{"search", search},
                               Workload{"operators", operators, false},
                               Workload{"cpu", cpu, false},
                               Workload{"cpu_scan", cpu_scan, false},
                               Workload{"cpu_search", cpu_search, false},
                               Workload{"open", open_sets, false},
                               Workload{"collectives", collectives, false}};

std::string known_names() {
  std::string names;
  for (const Workload& workload : workloads) names += text("{}{}", names.empty() ? "" : ", ", workload.name);
  return names;
}

std::vector<Workload> choose(const std::vector<std::string>& names) {
  std::vector<Workload> chosen;
  for (const std::string& name : names) {
    const auto* found =
        std::find_if(workloads.begin(), workloads.end(), [&](const Workload& one) { return one.name == name; });
    require<InputError>(found != workloads.end(), "unknown benchmark '{}'. The benchmarks are {}.", name,
                        known_names());
    require<InputError>(!found->needs_gpu || cuda_available(), "the benchmark '{}' needs a GPU, but {}.", name,
                        cuda_support().obstacle);
    chosen.push_back(*found);
  }
  if (!names.empty()) return chosen;
  if (!cuda_available()) log_info("Leaving out the GPU benchmarks: {}.", cuda_support().obstacle);
  std::copy_if(workloads.begin(), workloads.end(), std::back_inserter(chosen),
               [](const Workload& one) { return !one.needs_gpu || cuda_available(); });
  return chosen;
}

void print_machine() {
  const std::string gpu = cuda_available() ? text(R"("{}")", device_name(Device::cuda())) : "null";
  print_line(text(R"({{"gpu": {}, "cpu_threads": {}}})", gpu, cpu_threads()));
}

void run_own_case(const std::vector<std::string>& names, const Changes& changes) {
  require<InputError>(names.size() == 1 && (names[0] == "head" || names[0] == "step"),
                      "'{}' changes a case, so name one benchmark with it: head, step or a config.", changes.front());
  std::string name = names[0];
  for (const std::string& change : changes) name += " " + change;
  print_machine();
  manual_seed(0);
  (names[0] == "head" ? measure_head : measure_step)(name, changes);
}

void run(const std::vector<std::string>& words) {
  std::vector<std::string> names;
  Changes changes;
  for (const std::string& word : words) (word.find('=') == std::string::npos ? names : changes).push_back(word);
  if (names.size() == 1 && names[0].find_first_of("./") != std::string::npos) return break_down(names[0], changes);
  if (!changes.empty()) return run_own_case(names, changes);

  const std::vector<Workload> chosen = choose(names);
  print_machine();
  for (const Workload& workload : chosen) {
    manual_seed(0);
    workload.run();
  }
}

}  // namespace

Command command() {
  return {"bench", "Time the standard workloads, and print a JSON line for each",
          [](CommandLine& line) {
            const auto names = std::make_shared<std::vector<std::string>>();
            line.positional("NAME", *names,
                            text("Any of {}; by default all that this machine can run. After head or step, key=value "
                                 "words make a case of your own: batch, classes, accumulate, device, repeats, head.* "
                                 "and optimizer.*; features for head; size, channels and model.* for step. A config "
                                 "file in place of a name shows where its step's time goes",
                                 known_names()));
            line.on_run([names] { run(*names); });
          },
          "head classes=5000000 features=768 head.type=adaface"};
}

}  // namespace tessera::bench
