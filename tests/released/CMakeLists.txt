# The project that headers.sh fills and builds.
cmake_minimum_required(VERSION 3.25)
project(released LANGUAGES CXX)
find_package(tessera 0.1 REQUIRED)

file(GLOB sources header_*.cpp)
add_library(each_header OBJECT ${sources})
target_link_libraries(each_header PRIVATE tessera::tessera)
target_precompile_headers(each_header PRIVATE
  <algorithm> <any> <chrono> <cmath> <deque> <filesystem> <functional> <map> <mutex> <optional> <span> <fmt/core.h>)
file(GLOB cuda_sources header_*.cu)
tessera_add_kernels(each_header ${cuda_sources})

add_executable(uses uses.cpp)
target_link_libraries(uses PRIVATE tessera::tessera)

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
function(tessera_compile_options) # which the examples' own CMakeLists.txt calls
endfunction()
if(TESSERA_WITH_MPI)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()
add_subdirectory(examples)
