cmake_minimum_required(VERSION 3.25)
project(tessera VERSION 0.1.0 LANGUAGES C CXX)

option(TESSERA_TESTS "Build the tests" OFF)
option(TESSERA_WERROR "Treat compiler warnings as errors" OFF)
set(TESSERA_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF or AUTO")
set(TESSERA_MPI AUTO CACHE STRING "Build for several ranks: ON, OFF or AUTO")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)

include(GNUInstallDirs)
include(TesseraCuda)
include(TesseraRanks)
include(TesseraLayer)
include(TesseraOptional)

# Lowest first. A layer includes and links only those before it.
set(TESSERA_LAYERS core ops distributed nn train)
foreach(layer IN LISTS TESSERA_LAYERS)
  add_subdirectory(${layer})
endforeach()

add_library(tessera INTERFACE)
add_library(tessera::tessera ALIAS tessera)
list(TRANSFORM TESSERA_LAYERS PREPEND tessera:: OUTPUT_VARIABLE layer_targets)
target_link_libraries(tessera INTERFACE ${layer_targets})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/tessera.h ${PROJECT_BINARY_DIR}/include/tessera/tessera.h SYMBOLIC)
install(FILES tessera.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tessera)

add_subdirectory(tools/cli)
include(TesseraInstall)

if(TESSERA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
