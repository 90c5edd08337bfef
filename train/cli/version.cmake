# What `tessera --version` prints.
set(with)
set(without)
foreach(part CUDA MPI NCCL NVJPEG ONNX WEBP GIF TIFF AVIF UTF8PROC DLPACK)
  if(NOT TESSERA_WITH_${part})
    list(APPEND without ${part})
  elseif(part STREQUAL "CUDA")
    string(JOIN " " cards ${CMAKE_CUDA_ARCHITECTURES})
    list(APPEND with "CUDA ${CUDAToolkit_VERSION} (for ${cards})" "cuDNN ${CUDNN_VERSION}")
  else()
    list(APPEND with ${part})
  endif()
endforeach()
list(JOIN with ", " with)
list(JOIN without ", " without)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/include/tessera_version.h CONTENT [[
#define TESSERA_VERSION "@PROJECT_VERSION@"
#define TESSERA_BUILT_WITH "With: @with@\nWithout: @without@"
]] @ONLY)
