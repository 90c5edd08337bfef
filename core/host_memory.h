// How much of the host's memory this process can still have.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tessera {

/// Bytes that can be had without swapping: what the kernel has free or can reclaim, such as its page cache, within the
/// limit of each control group that the process is in. `root` is where `proc` and `sys` are mounted.
int64_t available_host_memory(const std::filesystem::path& root = "/");

/// Whether `bytes` more can be filled, if need be by swapping. Linux grants more, and kills the process that uses it.
bool host_can_supply(int64_t bytes);

/// Allots this process one of `processes` equal parts of what is available now. They all call it at the same time.
void share_host_memory(int processes);
/// What is left of that part, and available too.
int64_t own_host_memory();

}  // namespace tessera
