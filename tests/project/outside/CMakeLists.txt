cmake_minimum_required(VERSION 3.25)
project(outside LANGUAGES CXX)

if(TESSERA_URL)
  include(FetchContent)
  FetchContent_Declare(tessera GIT_REPOSITORY ${TESSERA_URL} GIT_TAG main)
  FetchContent_MakeAvailable(tessera)
else()
  find_package(tessera 0.1 REQUIRED)
endif()

add_executable(operators operators.cpp)
target_link_libraries(operators PRIVATE tessera::ops)

add_subdirectory(extension) # a copy of the example
