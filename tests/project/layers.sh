#!/usr/bin/env bash
# Takes the layers, lowest first. Fails if one includes a later one, or if a public header includes a library that
# users should not need the headers of.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit 2
private='cuda|cublas|cudnn|nccl|mpi\.h|spdlog|yaml-cpp|nlohmann|CLI/|jpeglib|png\.h|zlib\.h|cblas|dlpack/'
private+='|onnx/|google/|webp/|utf8proc|tessera/.*\.cuh'

status=0
while (($# > 0)); do
  layer=$1
  shift
  [[ -d $layer ]] || exit 2
  for later in "$@" tessera.h; do
    grep -rnE "#include [<\"](tessera|\.\.)/$later" "$layer" && status=1
  done
  grep -rnE --include='*.h' "#include <($private)" "$layer" && status=1
done
exit $status
