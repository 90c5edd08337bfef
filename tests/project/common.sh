# shellcheck shell=bash
# Sourced by the scripts here, which then work in an empty folder outside the checkout.
set -euo pipefail
trap 'echo "${BASH_SOURCE[0]}:$LINENO failed: $BASH_COMMAND" >&2' ERR
set -o errtrace

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# Builds a project that uses Tessera in build/, with the given CMake options, and runs its programs.
try_outside_project() {
  cp -r "$root/tests/project/outside" project
  cp -r "$root/tools/examples/extension" project/
  cmake -S project -B build "$@"
  cmake --build build --parallel "$(nproc)"
  build/operators
  build/extension/extension train project/extension/spirals.yaml | top1_above 0.95
}

# Reads a command's metrics.
top1_above() {
  grep -oE '"top1": ?[0-9.]+' | awk -F: -v least="$1" '{print; top1 = $2} END {exit !(top1 > least)}'
}

# refuses MESSAGE COMMAND...: the command must exit with the status for bad input, and say so.
refuses() {
  local message=$1 status=0
  shift
  "$@" 2>refusal || status=$?
  cat refusal
  ((status == 2))
  grep -qF "$message" refusal
}
