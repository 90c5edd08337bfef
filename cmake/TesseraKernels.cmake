# Compiling CUDA, for Tessera and for the projects that use it.

# Those of the cards that are present. Without any, or for a wheel, all current ones, since a driver that is older than
# the toolkit refuses its PTX.
function(tessera_default_architectures result)
  set(known 80 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND known 100 120)
  endif()
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader OUTPUT_VARIABLE present
                  RESULT_VARIABLE failed ERROR_QUIET)
  string(REGEX MATCHALL "(8|9|1[0-9])\\.[0-9]" present "${present}")
  list(TRANSFORM present REPLACE "\\.[0-9]" 0) # code for a major version runs on all its minor ones
  set(chosen)
  foreach(card IN LISTS known)
    if(card IN_LIST present)
      list(APPEND chosen ${card})
    endif()
  endforeach()
  if(failed OR SKBUILD OR NOT chosen)
    set(chosen ${known})
  endif()
  list(POP_BACK chosen newest) # whose PTX serves later cards
  list(TRANSFORM chosen APPEND -real)
  set(${result} ${chosen} ${newest} PARENT_SCOPE)
endfunction()

# This and the next are macros, since a function cannot enable a language.
macro(tessera_enable_cuda)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    tessera_default_architectures(CMAKE_CUDA_ARCHITECTURES)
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
