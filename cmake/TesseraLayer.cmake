# The project's language level, warnings and floating-point flags, for one target.
function(tessera_compile_options target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  set_target_properties(${target} PROPERTIES CXX_EXTENSIONS OFF CXX_SCAN_FOR_MODULES OFF CUDA_STANDARD 20)
  target_compile_definitions(${target} PRIVATE TESSERA_WITH_CUDA=$<BOOL:${TESSERA_WITH_CUDA}>)
  # Without errno and traps, loops with square roots and selections vectorise. Results stay IEEE.
  set(cxx -Wall -Wextra -Wpedantic -Wno-missing-field-initializers -fopenmp-simd -fno-math-errno -fno-trapping-math)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The loops that matter are marked for vectorising. At -O3 GCC does the rest too, and takes three times as long.
    list(APPEND cxx "$<$<CONFIG:Release>:-O2$<SEMICOLON>-funswitch-loops$<SEMICOLON>-fpeel-loops>")
  endif()
  set(cuda --expt-relaxed-constexpr -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
  if(TESSERA_WERROR)
    list(APPEND cxx -Werror)
    list(APPEND cuda -Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
endfunction()

# Most of a source's time goes into the headers that it shares with its neighbours, so those of a folder become one unit.
function(tessera_compile_together target)
  if(NOT TESSERA_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  list(FILTER sources EXCLUDE REGEX "cuda|mpi|nccl")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    string(MAKE_C_IDENTIFIER "in_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set(headers algorithm any chrono cmath deque filesystem fstream functional map mutex optional span sstream
              unordered_map tessera/core/tensor.h)
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  target_precompile_headers(${target} PRIVATE ${headers})
endfunction()

# For the units of folders whose code only sets work up or reports on it: GCC needs two fifths less time for small code
# than for fast code. Without the macro, the precompiled header still fits.
function(tessera_compile_for_size target)
  foreach(folder IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER "in_${folder}" group)
    set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir/Unity/unity_${group}_cxx.cxx
      PROPERTIES COMPILE_OPTIONS "$<$<AND:$<CONFIG:Release>,$<CXX_COMPILER_ID:GNU>>:-Os;-U__OPTIMIZE_SIZE__>")
  endforeach()
endfunction()

# Makes the current folder the library tessera::NAME, whose headers are included as <tessera/NAME/...>.
# Every source below the folder is compiled. Those that need CUDA are *.cu, or have "cuda" in their path; mpi.cpp
# and nccl.cpp need what they are named for. *.sm90.cu are compiled for Hopper alone, and chosen at run time.
function(tessera_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp *.cu)
  if(NOT TESSERA_WITH_CUDA)
    list(FILTER sources EXCLUDE REGEX "cuda|\\.cu$")
  endif()
  if(NOT TESSERA_WITH_MPI)
    list(REMOVE_ITEM sources mpi.cpp)
  endif()
  if(NOT TESSERA_WITH_NCCL)
    list(REMOVE_ITEM sources nccl.cpp)
  endif()

  set(hopper_sources ${sources})
  list(FILTER hopper_sources INCLUDE REGEX "\\.sm90\\.cu$")
  list(FILTER sources EXCLUDE REGEX "\\.sm90\\.cu$")

  add_library(tessera_${name} STATIC ${sources})
  add_library(tessera::${name} ALIAS tessera_${name})
  set_target_properties(tessera_${name} PROPERTIES EXPORT_NAME ${name})
  tessera_compile_options(tessera_${name})
  tessera_compile_together(tessera_${name})

  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/tessera)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/include/tessera/${name} SYMBOLIC)
  target_include_directories(tessera_${name} PUBLIC
    $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

  if(hopper_sources)
    add_library(tessera_${name}_hopper OBJECT ${hopper_sources})
    tessera_compile_options(tessera_${name}_hopper)
    set_target_properties(tessera_${name}_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
    target_compile_options(tessera_${name}_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)
    target_include_directories(tessera_${name}_hopper PRIVATE ${PROJECT_BINARY_DIR}/include)
    target_sources(tessera_${name} PRIVATE $<TARGET_OBJECTS:tessera_${name}_hopper>)
  endif()

  install(TARGETS tessera_${name} EXPORT tessera)
  install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/tessera/${name}
          FILES_MATCHING PATTERN *.h PATTERN *.cuh)
endfunction()
