#!/usr/bin/env bash
# Takes the layers, lowest first. Fails if one includes a later one, if a folder of train/ includes a later one of those,
# or if a public header includes a library that users should not need the headers of.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit 2
train_order=(files config logging metrics utilities data finetune checkpoint evaluation report recipe tasks loop
  inference cli released)
private='cuda|cublas|cudnn|nccl|mpi\.h|spdlog|yaml-cpp|nlohmann|CLI/|jpeglib|nvjpeg|png\.h|zlib\.h|cblas|dlpack/'
private+='|onnx/|google/|webp/|gif_lib|tiffio|avif/|utf8proc|tessera/.*\.cuh'

status=0
refuse() { # REASON, with the offending lines as input
  sed "s|^|$1: |" | grep . && status=1
}

require_order() { # FOLDER ...
  local folder later
  while (($# > 0)); do
    folder=$1
    shift
    [[ -d $folder ]] || exit 2
    for later in "${@/%//}" tessera.h; do
      # utilities.h is an umbrella outside the order, as tessera.h is.
      refuse "points upward" < <(grep -rn --exclude=utilities.h "#include <tessera/$later" "$folder")
    done
  done
}

require_order "$@"
require_order "${train_order[@]/#/train/}"
refuse "is in no folder of the order" < <(ls train | grep -vxFf <(printf '%s\n' CMakeLists.txt "${train_order[@]}"))
refuse "goes round the order" < <(grep -rnE '#include ("\.\./|<tessera/train/utilities/utilities\.h)' "$@")
refuse "shows a private library" < <(grep -rnE --include='*.h' "#include <($private)" "$@")
refuse "uses an old path" < <(grep -rnFf <(sed -n 's|^\(train/[^ ]*\).*|tessera/\1|p' train/released/paths.txt) \
  --exclude-dir=golden "$@" tessera.h tests tools docs README.md)
exit $status
