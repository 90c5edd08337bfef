# The fuzzer: a project of its own, since it needs clang and only the parsers' sources. tools/fuzz.sh builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(tessera_fuzz LANGUAGES C CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../..)
include(${root}/cmake/TesseraOptional.cmake)
foreach(package fmt JPEG nlohmann_json PNG Threads yaml-cpp ZLIB)
  find_package(${package} REQUIRED)
endforeach()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/tessera)
foreach(layer core ops distributed nn train)
  file(CREATE_LINK ${root}/${layer} ${PROJECT_BINARY_DIR}/include/tessera/${layer} SYMBOLIC)
endforeach()

set(patterns core/*.cpp core/kernel/*.cpp train/config/*.cpp train/files/*.cpp train/data/*.cpp train/data/*/*.cpp
             train/data/*/*/*.cpp train/checkpoint/class_names.cpp train/checkpoint/manifest.cpp
             train/logging/metrics.cpp train/logging/quiet.cpp)
list(TRANSFORM patterns PREPEND ${root})
file(GLOB sources CONFIGURE_DEPENDS ${patterns})
list(FILTER sources EXCLUDE REGEX
  "/(batch|dlpack|folder|loader|lookup|mapped_file|pair_set|prefetcher|recipe|reference|split|synthetic)\\.cpp$")

add_executable(fuzz main.cpp targets.cpp ${sources})
set_target_properties(fuzz PROPERTIES CXX_STANDARD 20 CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF)
target_include_directories(fuzz PRIVATE ${PROJECT_BINARY_DIR}/include)
target_compile_definitions(fuzz PRIVATE TESSERA_WITH_CUDA=0 _GLIBCXX_ASSERTIONS)
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
target_compile_options(fuzz PRIVATE -O1 -gline-tables-only ${sanitizers})
target_link_options(fuzz PRIVATE ${sanitizers})
target_precompile_headers(fuzz PRIVATE <algorithm> <deque> <filesystem> <functional> <map> <fmt/core.h>)
target_link_libraries(fuzz PRIVATE fmt::fmt JPEG::JPEG nlohmann_json::nlohmann_json PNG::PNG Threads::Threads ZLIB::ZLIB
                      $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
tessera_link_optional(fuzz UTF8PROC utf8proc.h utf8proc ${root}train/files/charsets.cpp)
tessera_link_optional(fuzz WEBP webp/decode.h "webpdemux;webp" ${root}train/data/image/formats/webp.cpp)
tessera_link_optional(fuzz GIF gif_lib.h gif ${root}train/data/image/formats/gif.cpp)
tessera_link_optional(fuzz TIFF tiffio.h tiff ${root}train/data/image/formats/tiff.cpp)
tessera_link_optional(fuzz AVIF avif/avif.h avif ${root}train/data/image/formats/avif.cpp)
