# Compiling CUDA, for Tessera and for the projects that use it. These are macros, since a function cannot enable a
# language.
macro(tessera_enable_cuda)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(CMAKE_CUDA_ARCHITECTURES 80-real 90) # later cards compile the sm_90 PTX
  endif()
  if(NOT CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    # Started through a link, such as conda's, nvcc does not find its headers. A link to ccache must stay one.
    file(REAL_PATH "${CMAKE_CUDA_COMPILER}" tessera_real_nvcc)
    if(IS_SYMLINK "${CMAKE_CUDA_COMPILER}" AND tessera_real_nvcc MATCHES "/nvcc$")
      set(CMAKE_CUDA_COMPILER ${tessera_real_nvcc})
    endif()
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY Shared)
  enable_language(CUDA)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20) # which CMake knows of only from 3.25.2
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endmacro()

# Adds to `target` the given .cu files, which list its own kernels, if Tessera was built with CUDA.
macro(tessera_add_kernels target)
  if(TESSERA_WITH_CUDA)
    tessera_enable_cuda()
    target_sources(${target} PRIVATE ${ARGN})
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>)
    set_target_properties(${target} PROPERTIES
      CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_RUNTIME_LIBRARY Shared CUDA_STANDARD 20)
  endif()
endmacro()
