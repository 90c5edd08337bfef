#!/usr/bin/env bash
# A project fetches Tessera from a git URL, and builds it with no optional dependency. A whole build is dear, so this
# one, unoptimised, stands for all such builds.
source "$(dirname "$0")/common.sh"

# A repository of the sources as they are now, whether they are committed or not.
snapshot() {
  env -u GIT_INDEX_FILE git -C "$root" --git-dir="$scratch/tessera.git" --work-tree="$root" -c user.name=test \
    -c user.email= -c commit.gpgsign=false "$@"
}
git init --quiet --bare --initial-branch=main tessera.git
snapshot add CMakeLists.txt README.md tessera.h cmake configs core distributed docs nn ops tools train
snapshot commit --quiet --no-verify --message=Snapshot

try_outside_project -DTESSERA_URL="file://$scratch/tessera.git" -DCMAKE_CXX_FLAGS=-O0 -DTESSERA_WERROR=ON \
  -DTESSERA_{CUDA,MPI,DLPACK,ONNX,UTF8PROC,WEBP,GIF,TIFF,AVIF}=OFF

program=build/extension/extension
config=$root/configs/synthetic_arcface.yaml
$program train "$config" train.steps=20 data.eval.samples=64 | top1_above 0.5
ldd $program | awk '/libmpi|libcuda|libnccl/ {print; found = 1} END {exit found}'
refuses "built without CUDA" $program train "$config" output=gpu device=cuda
refuses "built without MPI" env OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=0 $program train "$config" output=ranks
