#!/usr/bin/env bash
# Installs what is missing, builds the command, and trains an ArcFace model on Fashion-MNIST: on the GPU if there is one.
# Arguments override the config, as in `tools/demo.sh train.epochs=1`.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
cd "$root"

install_packages "${build_packages[@]}"
install_packages "${optional_packages[@]}" || true # the build does without them
images=/usr/share/datasets/fashion-mnist
recipe=fashion
[[ -d $images ]] || install_packages dataset-fashion-mnist || true
if [[ ! -d $images ]]; then
  echo "Fashion-MNIST is not available, so this demo trains on synthetic data." >&2
  recipe=synthetic
fi

cuda=OFF
has_gpu && cuda=AUTO
build build-demo -DTESSERA_TESTS=OFF -DTESSERA_CUDA=$cuda
if has_gpu && ! build-demo/bin/tessera --version | grep -q '^With:.*CUDA'; then
  echo "This machine has a GPU, but the demo will use the CPU. For the GPU, install CUDA Toolkit 12.5 or later and" \
    "cuDNN 9 (cuda-toolkit and cudnn in NVIDIA's repository, or environment.yml without root), and run it again." >&2
fi

run=runs/demo-$recipe
build-demo/bin/tessera train "configs/${recipe}_arcface.yaml" "output=$run" "$@"
echo "The run folder is $root/$run, and the command is $root/build-demo/bin/tessera"
