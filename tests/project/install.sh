#!/usr/bin/env bash
# Packs the build in $1, which installs it, and unpacks it elsewhere. Its command must train from there, and a project
# must build on it through find_package.
source "$(dirname "$0")/common.sh"

cpack --config "$1/CPackConfig.cmake" -B packed
mkdir "the prefix"
tar -xf packed/tessera-*.tar.gz -C "the prefix" --strip-components=1
rm -r packed

"the prefix/bin/tessera" train "the prefix/share/tessera/configs/synthetic_arcface.yaml" device=cpu | top1_above 0.9
"the prefix/bin/tessera" eval runs/synthetic_arcface | top1_above 0.9

try_outside_project -DCMAKE_PREFIX_PATH="$scratch/the prefix"
