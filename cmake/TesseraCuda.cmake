# Decides whether the CUDA back end is built (TESSERA_WITH_CUDA), and finds what it needs.
set(TESSERA_WITH_CUDA OFF)
if(NOT TESSERA_CUDA)
  return()
endif()

find_package(CUDAToolkit 13 QUIET)
if(CUDAToolkit_FOUND)
  find_package(CUDNN 9 QUIET)
endif()

if(NOT CUDAToolkit_FOUND OR NOT CUDNN_FOUND)
  set(advice "CUDA Toolkit 13 and cuDNN 9 were not both found (CUDAToolkit_ROOT and CUDNN_ROOT point to them)")
  if(TESSERA_CUDA STREQUAL "AUTO")
    message(STATUS "Building for the CPU only: ${advice}")
    return()
  endif()
  message(FATAL_ERROR "TESSERA_CUDA is on, but ${advice}")
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # later cards compile the sm_90 PTX
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # which CMake knows of only from 3.25.2
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(TESSERA_WITH_CUDA ON)
