#!/usr/bin/env bash
# fuzz.sh [SECONDS [TARGET ...]]: fuzzes the parsers under AddressSanitizer, by default all of them for five minutes.
set -euo pipefail
source "$(dirname "$0")/setup.sh"

install_packages "${build_packages[@]}" clang-22 libclang-rt-22-dev
folder=$root/build-fuzz
cmake -S "$root/tests/fuzz" -B "$folder" -DCMAKE_C_COMPILER=clang-22 -DCMAKE_CXX_COMPILER=clang++-22 >&2
cmake --build "$folder" --parallel "$(nproc)" >&2
"$root/tests/fuzz/run.sh" "$folder/fuzz" "$folder/runs" "${1:-300}" "${@:2}"
