#!/usr/bin/env bash
# Installs the Python package into a fresh environment, and runs its tests there. The package links the libraries of the
# build in $1, which are not compiled again. Further arguments go to pytest.
build=$(realpath "$1")
source "$(dirname "$0")/../project/common.sh"

python3 -m venv env
env/bin/pip install --quiet uv
# PyTorch is several gigabytes. uv unpacks them sooner than pip does, and links them from its cache the next time.
env/bin/uv pip install --quiet --python env/bin/python pillow pytest timm torch

cmake --install "$build" --prefix library >/dev/null
CMAKE_PREFIX_PATH=$scratch/library env/bin/pip install --quiet "$root" \
  --config-settings=cmake.source-dir=tools/python --config-settings=cmake.define.TESSERA_WERROR=ON
rm -r library

# Without bytecode, each process that the tests start would compile PyTorch's sources again.
unset PYTHONDONTWRITEBYTECODE
PYTHONPYCACHEPREFIX=$scratch/bytecode env/bin/pytest -q -p no:cacheprovider "$root/tests/python" "${@:2}"
