# shellcheck shell=bash
# Sourced by the other scripts: installs what is missing, and builds.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

build_packages=(g++ cmake make ninja-build libfmt-dev libspdlog-dev libyaml-cpp-dev libcli11-dev nlohmann-json3-dev
  libopenblas-dev libjpeg-dev libpng-dev zlib1g-dev)
optional_packages=(libavif-dev libdlpack-dev libgif-dev libonnx-dev libprotobuf-dev libtiff-dev libutf8proc-dev
  libwebp-dev)

# Installs those of the given Debian or Ubuntu packages that are missing. If it cannot, it lists them and fails.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This system has no dpkg, so these packages are neither checked nor installed: $*" >&2
    return 0
  fi
  local missing=() package
  for package in "$@"; do
    [[ $(dpkg-query -W -f='${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing the missing packages: ${missing[*]}" >&2
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update || true # one unreachable source need not stop the install
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null && return 0
  echo "Could not install them. To do it by hand: sudo apt-get install ${missing[*]}" >&2
  return 1
}

has_gpu() { nvidia-smi -L 2>/dev/null | grep -q '^GPU'; }

# build FOLDER [CMAKE OPTION ...]
build() {
  local folder=$1 first_time=()
  shift
  if [[ ! -f $folder/CMakeCache.txt ]]; then
    command -v ninja >/dev/null && first_time+=(-G Ninja)
    command -v ccache >/dev/null && first_time+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache)
  fi
  cmake -S "$root" -B "$folder" --log-level=STATUS "${first_time[@]}" "$@" >&2
  cmake --build "$folder" --parallel "$(nproc)" >&2
}
