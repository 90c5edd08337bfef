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

# One program per layer: test_core, test_ops and so on.
foreach(layer IN LISTS TESSERA_LAYERS)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  add_executable(test_${layer} ${sources})
  tessera_compile_options(test_${layer})
  target_compile_options(test_${layer} PRIVATE -O0) # builds three times sooner, and the work is in the libraries
  target_link_libraries(test_${layer} PRIVATE tessera::${layer} test_support GTest::gtest_main)
  gtest_discover_tests(test_${layer} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endforeach()

add_test(NAME Project.LayersIncludeOnlyLowerOnes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/layers.sh ${TESSERA_LAYERS})
add_test(NAME Project.AnOutsideProjectUsesTheInstalledPackage
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/project/install.sh ${PROJECT_BINARY_DIR})
add_test(NAME Project.BenchPrintsJsonLines COMMAND tessera_cli bench cpu)
set_tests_properties(Project.BenchPrintsJsonLines PROPERTIES PASS_REGULAR_EXPRESSION [["images_per_s": [1-9][0-9]*}]])
