# Decides whether ranks are built for: over MPI (TESSERA_WITH_MPI), and on GPUs over NCCL too (TESSERA_WITH_NCCL).
set(TESSERA_WITH_MPI OFF)
set(TESSERA_WITH_NCCL OFF)
if(NOT TESSERA_MPI)
  return()
endif()

set(MPI_CXX_SKIP_MPICXX ON)
if(TESSERA_MPI STREQUAL "AUTO")
  find_package(MPI COMPONENTS CXX)
else()
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()
set(TESSERA_WITH_MPI ${MPI_CXX_FOUND})

if(TESSERA_WITH_MPI AND TESSERA_WITH_CUDA)
  find_package(NCCL)
  set(TESSERA_WITH_NCCL ${NCCL_FOUND})
endif()
