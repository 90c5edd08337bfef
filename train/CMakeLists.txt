find_package(CLI11 REQUIRED)
find_package(Iconv REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_package(spdlog REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(ZLIB REQUIRED)

tessera_layer(train)
target_link_libraries(tessera_train PUBLIC tessera::nn
  PRIVATE Iconv::Iconv JPEG::JPEG PNG::PNG spdlog::spdlog Threads::Threads ZLIB::ZLIB
          $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
          $<BUILD_INTERFACE:CLI11::CLI11> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
tessera_compile_for_size(tessera_train checkpoint cli cli/check cli/commands config finetune inference/export logging
                         loop recipe report tasks)
tessera_link_optional(tessera_train UTF8PROC utf8proc.h utf8proc files/charsets.cpp)
tessera_link_optional(tessera_train ONNX onnx/checker.h "onnx;onnx_proto;protobuf" inference/export/onnx_file.cpp)
tessera_link_optional(tessera_train WEBP webp/decode.h "webpdemux;webp" data/image/formats/webp.cpp)
tessera_link_optional(tessera_train GIF gif_lib.h gif data/image/formats/gif.cpp)
tessera_link_optional(tessera_train TIFF tiffio.h tiff data/image/formats/tiff.cpp)
tessera_link_optional(tessera_train AVIF avif/avif.h avif data/image/formats/avif.cpp)
set(TESSERA_WITH_NVJPEG 0 CACHE INTERNAL "")
if(TESSERA_WITH_CUDA) # Only the header: the library is loaded at run time.
  list(APPEND CMAKE_INCLUDE_PATH ${CUDAToolkit_INCLUDE_DIRS})
  tessera_link_optional(tessera_train NVJPEG nvjpeg.h "" data/image/gpu/jpeg_engines.cpp)
  target_link_libraries(tessera_train PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
endif()
include(released/forwarders.cmake)
include(cli/version.cmake)
