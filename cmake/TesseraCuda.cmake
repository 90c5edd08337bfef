# Decides whether the CUDA back end is built (TESSERA_WITH_CUDA), and finds what it needs.
set(TESSERA_WITH_CUDA OFF)
if(NOT TESSERA_CUDA)
  return()
endif()

find_package(CUDAToolkit 12.5 QUIET)
if(CUDAToolkit_FOUND)
  find_package(CUDNN 9 QUIET)
endif()

if(NOT CUDAToolkit_FOUND OR NOT CUDNN_FOUND)
  set(advice "CUDA Toolkit 12.5 or later and cuDNN 9 were not both found (CUDAToolkit_ROOT and CUDNN_ROOT point to them)")
  if(TESSERA_CUDA STREQUAL "AUTO")
    message(STATUS "Building for the CPU only: ${advice}")
    return()
  endif()
  message(FATAL_ERROR "TESSERA_CUDA is on, but ${advice}")
endif()

tessera_enable_cuda()
set(TESSERA_WITH_CUDA ON)
