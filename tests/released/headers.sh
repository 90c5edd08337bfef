#!/usr/bin/env bash
# Programs that were written against release 0.1.0 work with the package that the build in $1 installs. Each of that
# release's headers gives every name that it gave then, every function links when it is called as it was, and its
# examples run. Further arguments launch a job, given its size.
source "$(dirname "$0")/../project/common.sh"
released=$root/tests/golden/release1

cmake --install "$1" --prefix prefix >/dev/null
mkdir project
cp -r "$root"/tests/released/{CMakeLists.txt,use.h} "$released/examples" project
cd project

# A source for each header, with the names of all that it reached.
awk '
  function list(header, file, seen,    count, i, items) {
    if (seen[header]++) return
    count = split(names[header], items, " ")
    for (i = 1; i <= count; ++i) print "namespace n" ++spaces " { using " items[i] "; }" >file
    count = split(reaches[header], items, " ")
    for (i = 1; i <= count; ++i) list(items[i], file, seen)
  }
  $1 == "header" { header = $2; names[header] = "" }
  $1 == "reaches" { reaches[header] = reaches[header] " " $2 }
  $1 == "name" { names[header] = names[header] " " $2 }
  END {
    for (header in names) {
      file = header
      gsub(/[\/.]/, "_", file)
      file = "header_" file (header ~ /\.cuh$/ ? ".cu" : ".cpp")
      print "#include <tessera/" header ">" >file
      split("", seen)
      list(header, file, seen)
      close(file)
    }
  }' "$released/api.txt"

# One more with every use, but those that needed a kernel's header, or that only builds with CUDA or MPI defined.
optional='mask_over|probe_cuda|select_cuda_device|mpi_world|start_nccl|gpu_identity'
{
  sed -n 's|^header \(.*\.h\)$|#include <tessera/\1>|p' "$released/api.txt"
  echo '#include "use.h"'
  sed -n 's/^use //p' "$released/api.txt" | grep -vE "tessera::($optional)\("
  echo 'int main() {}'
} >uses.cpp

cmake -B build -DCMAKE_PREFIX_PATH="$scratch/prefix" -DCMAKE_CUDA_ARCHITECTURES=90-real
cmake --build build --parallel "$(nproc)"

ln -s "$scratch/prefix/bin/tessera" build/bin
for example in training_loop extension embed_threads ${2:+sharded_classifier}; do
  EXAMPLES=$released/examples "$root/tests/project/examples.sh" "$example" "$PWD/build/bin" "${@:2}"
done
