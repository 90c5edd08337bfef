#!/usr/bin/env bash
# Runs check.py on the build/ that tools/test.sh made, with the readers that it needs. With --torch those include
# PyTorch, which is a large download.
set -euo pipefail
source "$(dirname "$0")/../setup.sh"
cd "$root"

install_packages python3-venv
readers=(numpy onnxruntime pillow safetensors tensorboard)
[[ ${1:-} != --torch ]] || readers+=(timm torch torchvision transformers)
[[ -x build/readers-venv/bin/pip ]] || python3 -m venv build/readers-venv
build/readers-venv/bin/pip install --quiet "${readers[@]}"
build/readers-venv/bin/python -B tools/export/check.py build/bin "$@"
