# The project and its tests, for the CPU, under the sanitizers that SANITIZERS lists. tools/sanitize.sh builds and runs it.
cmake_minimum_required(VERSION 3.25)
project(tessera_sanitize LANGUAGES C CXX)

add_compile_options(-fsanitize=${SANITIZERS} -g1 -fno-omit-frame-pointer)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(-fsanitize=${SANITIZERS})

set(TESSERA_TESTS ON CACHE BOOL "")
set(TESSERA_UNITY ON CACHE BOOL "")
set(TESSERA_CUDA OFF CACHE STRING "")
enable_testing()
add_subdirectory(../.. tessera)

# Optimising instrumented code is slow, so only the layers where the tests spend their time get it.
target_compile_options(tessera_core PRIVATE -O1)
target_compile_options(tessera_ops PRIVATE -O1)

# The tests that start threads of their own, without the rest of test_train.
find_package(GTest REQUIRED)
file(GLOB_RECURSE sources ../train/data/*.cpp ../train/inference/saved_run_test.cpp ../train/support/*.cpp)
add_executable(test_threads EXCLUDE_FROM_ALL ${sources})
tessera_compile_options(test_threads)
target_link_libraries(test_threads PRIVATE tessera::train test_support GTest::gtest_main)
target_precompile_headers(test_threads PRIVATE <filesystem> <functional> <map> <fmt/core.h> <gtest/gtest.h>)
