find_package(GTest REQUIRED)
find_package(nlohmann_json REQUIRED)
include(GoogleTest)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(test_support STATIC ${support_sources})
tessera_compile_options(test_support)
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TESSERA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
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
