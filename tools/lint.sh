#!/usr/bin/env bash
# Checks formatting and lints: the given files, or all of them. It needs the packages that tools/test.sh installs.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cd "$root"

# From version 22 clang-tidy skips the system headers, which makes it five times faster. Ubuntu 24.04 gets it from
# LLVM's own repository.
install_packages git clang-format-19 clang-tidy-22 python3-dev python3-venv
python=build/lint-venv/bin
[[ -x $python/pip ]] || python3 -m venv build/lint-venv
$python/pip install --quiet ruff==0.17.8 mypy==2.5.0 nanobind==3.1.0

files=("$@")
(($# > 0)) || mapfile -t files < <(git ls-files ':!tests/golden/release1')
matching() { printf '%s\n' "${files[@]}" | grep -E "$1" || true; }

matching '\.(h|cpp|cuh|cu)$' | xargs -r clang-format-19 --dry-run --Werror
$python/ruff format --check --quiet
$python/ruff check --quiet
$python/mypy

# Only what this machine compiles, each source by itself. CUDA files have nvcc's warnings instead.
cmake -S . -B build/lint -DTESSERA_TESTS=ON -DTESSERA_UNITY=OFF -DCMAKE_CUDA_ARCHITECTURES=90-real >/dev/null
matching '\.cpp$' | while read -r file; do
  if grep -qF "\"$root/$file\"" build/lint/compile_commands.json; then echo "$file"; fi
done | xargs -r -n 1 -P "$(nproc)" clang-tidy-22 -p build/lint --quiet \
  --extra-arg=-Wno-ignored-optimization-argument --extra-arg=-w

# The Python module is compiled by pip, and so is not among those.
python_headers=$($python/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
matching '^tools/python/.*\.cpp$' | xargs -r -P "$(nproc)" -I {} clang-tidy-22 --quiet {} -- -std=c++20 -w \
  -I build/lint/include -isystem "$python_headers" -isystem "$($python/python -m nanobind --include_dir)" \
  -DTESSERA_WITH_CUDA=0 -DTESSERA_WITH_MPI=0
echo "Formatting and lints are clean."
