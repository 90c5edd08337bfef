# A whole project: copy this folder, and build it against an installed Tessera.
cmake_minimum_required(VERSION 3.25)
project(extension LANGUAGES CXX)

if(NOT TARGET tessera::tessera)
  find_package(tessera 0.1 REQUIRED)
endif()

add_executable(extension main.cpp)
target_link_libraries(extension PRIVATE tessera::tessera)
tessera_add_kernels(extension sine.cu)
