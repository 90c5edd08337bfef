#pragma once

#include <string>

namespace tessera {

/// Where a tensor lives: the CPU, or one CUDA device.
class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  static Device cuda(int index = 0);

  constexpr bool is_cuda() const { return index_ >= 0; }
  /// The CUDA device's number, or -1 for the CPU.
  constexpr int index() const { return index_; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  int index_ = -1;
};

/// "cpu" or "cuda:0".
std::string to_string(Device device);

/// The product name of a GPU, or "CPU".
std::string device_name(Device device);

/// The GPUs that Tessera can use.
struct CudaSupport {
  int devices = 0;
  std::string obstacle;  ///< Why there are none.
  bool too_old = false;  ///< There is a GPU, but it or its driver is older than the kernels need.
  bool faulty = false;   ///< There is a GPU, and something else keeps it from being used.
};

const CudaSupport& cuda_support();

inline bool cuda_available() { return cuda_support().devices > 0; }

/// Whether libraries are kept to algorithms that give the same bits on every run, as they are at first. Tessera's own
/// kernels always do.
bool deterministic();
void set_deterministic(bool on);

}  // namespace tessera
