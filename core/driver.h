// The few calls that the engine makes into the CUDA runtime. A build without CUDA has no implementation, and `driver`
// says so, which keeps the rest of the engine free of conditional compilation.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <tessera/core/device.h>

namespace tessera {

class Driver {
 public:
  /// A CUDA object that is destroyed with its last owner.
  using Handle = std::shared_ptr<void>;
  enum class Memory { device, pinned };

  virtual ~Driver() = default;

  virtual std::string name() = 0;
  virtual int64_t free_bytes() = 0;
  /// Null when the memory cannot be had.
  virtual Handle allocate(int64_t bytes, Memory kind) = 0;
  virtual void copy(void* to, const void* from, int64_t bytes, void* stream) = 0;

  virtual Handle make_stream() = 0;
  virtual void synchronize_stream(void* stream) = 0;

  virtual Handle record_event(void* stream) = 0;
  virtual bool event_done(void* event) = 0;
  virtual void synchronize_event(void* event) = 0;
  virtual void wait_for_event(void* stream, void* event) = 0;
  virtual double seconds_between(void* first_event, void* second_event) = 0;

  /// An executable graph of what `enqueue` puts on `stream`.
  virtual Handle capture(void* stream, const std::function<void()>& enqueue) = 0;
  virtual void launch(void* graph, void* stream) = 0;
};

/// Makes `device` this thread's CUDA device and returns its driver, or throws the reason why it cannot be used.
Driver& driver(Device device);

/// Whether NVIDIA's kernel module serves this host or container, whatever libraries it has.
bool host_has_gpu();
CudaSupport probe_cuda();
Driver& select_cuda_device(int index);

}  // namespace tessera
