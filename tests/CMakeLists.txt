find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
tessera_compile_options(test_support)
target_include_directories(test_support PUBLIC .)
set_source_files_properties(support/support.cpp PROPERTIES COMPILE_DEFINITIONS TESSERA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(test_support PRIVATE -O1)
target_link_libraries(test_support PUBLIC tessera::core GTest::gtest PRIVATE nlohmann_json::nlohmann_json)

function(add_test_program name library)
  add_executable(${name} ${ARGN})
  tessera_compile_options(${name})
  target_compile_options(${name} PRIVATE -O0) # builds three times sooner, and the work is in the libraries
  target_link_libraries(${name} PRIVATE ${library} test_support GTest::gtest_main)
  if(TESSERA_UNITY)
    target_precompile_headers(${name} PRIVATE <filesystem> <functional> <map> <random> <fmt/core.h> <gtest/gtest.h>)
  endif()
endfunction()

# One program per layer: test_core, test_ops and so on.
foreach(layer IN LISTS TESSERA_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${layer}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "^distributed/ranks/")
  add_test_program(test_${layer} tessera::${layer} ${sources})
  gtest_discover_tests(test_${layer} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endforeach()

target_sources(test_train PRIVATE fuzz/targets.cpp)
tessera_link_optional(test_core DLPACK dlpack/dlpack.h "" core/dlpack_test.cpp)

# One more, which runs alone and as a job.
file(GLOB sources CONFIGURE_DEPENDS distributed/ranks/*.cpp)
add_test_program(test_ranks tessera::nn ${sources})
add_test(NAME Ranks.Alone COMMAND test_ranks)
if(TESSERA_WITH_MPI)
  set(launch ${MPIEXEC_EXECUTABLE} --allow-run-as-root --oversubscribe --bind-to none -np)
  add_test(NAME Ranks.Of2 COMMAND ${launch} 2 $<TARGET_FILE:test_ranks>)
  add_test(NAME Ranks.Of3 COMMAND ${launch} 3 $<TARGET_FILE:test_ranks>)
  add_test(NAME Ranks.Of4 COMMAND ${launch} 4 $<TARGET_FILE:test_ranks> --gtest_filter=*/cpu)
  add_test(NAME Ranks.Of8 COMMAND ${launch} 8 $<TARGET_FILE:test_ranks> --gtest_filter=*/cpu)
  add_test(NAME Ranks.BenchChecksTheCollectives COMMAND ${launch} 2 $<TARGET_FILE:tessera_cli> bench collectives)
  add_test(NAME Ranks.BenchBreaksDownAConfigsStep
           COMMAND ${launch} 2 $<TARGET_FILE:tessera_cli> bench ${PROJECT_SOURCE_DIR}/configs/synthetic_arcface.yaml
                   device=cpu data.batch_size=8)
  set_tests_properties(Ranks.BenchBreaksDownAConfigsStep PROPERTIES PASS_REGULAR_EXPRESSION
    [["ranks": 2, .*"backbone_ms": [0-9.]*[1-9].*"communication_ms": [0-9].*"scaling": [0-9.]*[1-9] ?]])
  add_test(NAME Project.AJobSpansTwoHosts
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/two_hosts.sh $<TARGET_FILE:tessera_cli> ${MPIEXEC_EXECUTABLE})
  set_tests_properties(Project.AJobSpansTwoHosts PROPERTIES SKIP_RETURN_CODE 77)
endif()

add_test(NAME Project.LayersIncludeOnlyLowerOnes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/layers.sh ${TESSERA_LAYERS})
add_test(NAME Project.ConfiguresWithToolsLikeCondas
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/toolchains.sh ${CMAKE_CUDA_COMPILER})
add_test(NAME Project.AnOutsideProjectUsesTheInstalledPackage
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/install.sh ${PROJECT_BINARY_DIR})
add_test(NAME Project.AnOutsideProjectFetchesItAndBuildsWithoutCudaOrMpi
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/fetch.sh)
set_tests_properties(Project.AnOutsideProjectFetchesItAndBuildsWithoutCudaOrMpi PROPERTIES TIMEOUT 1800)

add_test(NAME Released.HeadersAndExamplesWorkWithTheInstalledPackage
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/released/headers.sh ${PROJECT_BINARY_DIR} ${launch})

set(examples training_loop extension embed_threads)
if(TESSERA_WITH_MPI)
  list(APPEND examples sharded_classifier)
endif()
foreach(example IN LISTS examples)
  add_test(NAME Examples.${example}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/examples.sh ${example} ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${launch})
endforeach()

add_test(NAME Project.BenchTimesACaseOfTheUsers
         COMMAND tessera_cli bench head batch=6 classes=50 features=24 accumulate=2 head.storage=bfloat16 "head.type=\"fc\"")
set_tests_properties(Project.BenchTimesACaseOfTheUsers PROPERTIES
                     PASS_REGULAR_EXPRESSION [["head batch=6 .* head.type=\\"fc\\"", "mode": "tessera", "ms": [0-9]+]])
add_test(NAME Project.BenchPrintsJsonLines COMMAND tessera_cli bench cpu)
set_tests_properties(Project.BenchPrintsJsonLines PROPERTIES PASS_REGULAR_EXPRESSION [["images_per_s": [1-9][0-9]*}]])
