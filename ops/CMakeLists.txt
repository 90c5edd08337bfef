find_package(OpenBLAS REQUIRED)

tessera_layer(ops)
target_link_libraries(tessera_ops PUBLIC tessera::core PRIVATE OpenBLAS::OpenBLAS)
if(TESSERA_WITH_CUDA)
  target_link_libraries(tessera_ops PRIVATE CUDA::cudart CUDA::cublasLt CUDNN::cudnn)
endif()
