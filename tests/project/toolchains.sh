#!/usr/bin/env bash
# Configures with tools that are laid out as conda's are. $1 is nvcc, if there is one.
source "$(dirname "$0")/common.sh"

mkdir -p project include sysroot/usr/include
touch project/a.cpp include/optional.h
cat >project/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(toolchains LANGUAGES CXX)
include("$root/cmake/TesseraKernels.cmake")
include("$root/cmake/TesseraOptional.cmake")
add_library(a a.cpp)
tessera_link_optional(a OWN optional.h "" a.cpp)
tessera_link_optional(a SYSTEM zlib.h "" a.cpp)
if(CUDAToolkit_NVCC_EXECUTABLE)
  tessera_enable_cuda()
endif()
END

# An optional header counts only if the compiler reads its folder.
cmake -S project -B own_root -DCMAKE_PREFIX_PATH="$scratch" -DCMAKE_CXX_FLAGS="-nostdinc -isystem $scratch/sysroot/usr/include"
grep -x 'TESSERA_WITH_OWN:INTERNAL=1' own_root/CMakeCache.txt
grep -x 'TESSERA_WITH_SYSTEM:INTERNAL=0' own_root/CMakeCache.txt

# nvcc may be found as a link in another folder.
if (($# > 0)); then ln -s "$1" nvcc; fi
cmake -S project -B usual ${1:+"-DCUDAToolkit_NVCC_EXECUTABLE=$scratch/nvcc"}
grep -x 'TESSERA_WITH_SYSTEM:INTERNAL=1' usual/CMakeCache.txt
