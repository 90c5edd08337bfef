#!/usr/bin/env bash
# sanitize.sh [address] [thread]: runs the CPU tests under AddressSanitizer and UndefinedBehaviorSanitizer, and those of
# the loader under ThreadSanitizer. By default both. Each has a build of its own in build-sanitize/.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

# build_with SANITIZERS FOLDER TARGET
build_with() {
  cmake -S "$root/tests/sanitize" -B "$2" -G Ninja -DSANITIZERS="$1" >&2
  cmake --build "$2" --parallel "$(nproc)" --target "$3" >&2
}

address() {
  local folder=$root/build-sanitize/address status=0
  build_with address,undefined "$folder" all
  local builds_others='^(Project|Released)\.' # programs, which have no sanitizer
  local run=(ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --timeout 600)
  local over_mpi='Ranks|Jobs|Release1Run|sharded_classifier'
  local checks=allocator_may_return_null=1 # some tests ask for more memory than there is
  export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1
  ASAN_OPTIONS=$checks "${run[@]}" -E "$builds_others|$over_mpi" || status=$?
  # MPI leaks, in modules that it has unloaded by the time that a suppression could name them.
  ASAN_OPTIONS=$checks:detect_leaks=0 "${run[@]}" -R "$over_mpi" -E "$builds_others" || status=$?
  return "$status"
}

thread() {
  local folder=$root/build-sanitize/thread fixed_addresses=()
  build_with thread "$folder" test_threads
  # Before GCC 14 the sanitizer cannot cope with as much address randomisation as recent kernels have.
  if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi
  # The first needs the command, which is not built here, and the second a mapping that the sanitizer has no room for.
  TSAN_OPTIONS=allocator_may_return_null=1 "${fixed_addresses[@]}" "$folder/test_threads" --gtest_brief=1 \
    --gtest_filter='-Tar.SeveralRanksResumeFromTheKeptIndex:Features.RefusesMoreThan*'
}

parts=("$@")
(($# > 0)) || parts=(address thread)
for part in "${parts[@]}"; do
  [[ $part == address || $part == thread ]] || { echo "usage: $0 [address] [thread]" >&2 && exit 2; }
done
install_packages "${build_packages[@]}" libgtest-dev libopenmpi-dev openmpi-bin
for part in "${parts[@]}"; do "$part"; done
