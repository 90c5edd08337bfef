#include <new>

#include <tessera/core/driver.h>
#include <tessera/core/error.h>
#include <tessera/core/kernel/fault.h>

namespace tessera::kernel {
namespace {

Fault& fault_of(Device device) {
  thread_local Fault on_cpu;
  if (!device.is_cuda()) return on_cpu;
  static const auto& memory = *new Driver::Handle(driver(device).allocate(sizeof(Fault), Driver::Memory::pinned));
  require<OutOfMemory>(memory != nullptr, "out of pinned host memory");
  static auto* const on_gpus = new (memory.get()) Fault;
  return *on_gpus;
}

}  // namespace

RangeCheck range_check(Device device, int64_t limit, const char* pattern) {
  return {.fault = &fault_of(device), .pattern = pattern, .limit = limit};
}

void throw_faults(Device device) {
  Fault& slot = fault_of(device);
  if (slot.pattern == nullptr) return;
  const Fault fault = std::exchange(slot, {});
  throw Error(fmt::format(fmt::runtime(fault.pattern), fault.value, fault.limit));
}

}  // namespace tessera::kernel
