#!/usr/bin/env bash
# Installs the build in $1, and builds and runs a project that knows Tessera only through find_package.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cmake --install "$1" --prefix "$scratch/prefix"
cmake -S "$(dirname "$0")/outside" -B "$scratch/build" -DCMAKE_PREFIX_PATH="$scratch/prefix"
cmake --build "$scratch/build" --parallel 2

cd "$scratch"
build/operators
build/whole train prefix/share/tessera/configs/synthetic_arcface.yaml output=run device=cpu train.steps=3
prefix/bin/tessera eval run device=cpu | grep top1
