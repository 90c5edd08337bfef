#include <utility>

#include <tessera/core/deferred.h>
#include <tessera/core/stream.h>

namespace tessera {
namespace {

struct Peephole {
  std::function<void()> launch;
  Stream stream;
};

thread_local Peephole* peephole = nullptr;

}  // namespace

void allow_deferring(const std::function<void()>& work) {
  run_deferred();
  struct Scope {
    Peephole own;
    Peephole* outer = std::exchange(peephole, &own);
    ~Scope() { peephole = outer; }
  } scope;
  try {
    work();
  } catch (...) {
    run_deferred();
    throw;
  }
  run_deferred();
}

void defer(Device device, std::function<void()> launch) {
  if (peephole == nullptr) return launch();
  run_deferred();
  *peephole = {std::move(launch), current_stream(device)};
}

void run_deferred() {
  if (peephole == nullptr || !peephole->launch) return;
  const Peephole held = std::exchange(*peephole, {});
  const StreamGuard guard(held.stream);
  held.launch();
}

std::function<void()>* find_deferred(Device device) {
  return peephole != nullptr && peephole->stream == current_stream(device) ? &peephole->launch : nullptr;
}

}  // namespace tessera
