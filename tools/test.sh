#!/usr/bin/env bash
# Installs what is missing, builds everything in build/, and runs every test. Arguments go to CMake.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages "${build_packages[@]}" git iproute2 libdlpack-dev libgtest-dev libopenmpi-dev openmpi-bin python3-dev \
  python3-venv
install_packages "${optional_packages[@]}" || true # the build does without them
has_gpu || export CUDAARCHS=${CUDAARCHS:-90-real} # no kernel will run, so one architecture will do
build "$root/build" -DTESSERA_TESTS=ON -DTESSERA_CUDA=AUTO -DTESSERA_MPI=AUTO "$@"
jobs=1 # the tests of a GPU may each fill it
has_gpu || jobs=$(nproc)
ctest --test-dir "$root/build" --parallel "$jobs" --output-on-failure --timeout 600
"$root/tests/python/run.sh" "$root/build"
