find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

tessera_layer(core)
target_link_libraries(tessera_core PUBLIC fmt::fmt
  PRIVATE Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
target_compile_definitions(tessera_core INTERFACE TESSERA_WITH_CUDA=$<BOOL:${TESSERA_WITH_CUDA}>) # for kernel/launch.h
# With -fPIC, GCC 13 lets a vectorised clone (kernel/cpu.h) call a split-off part of an inline function, which the linker
# then discards.
target_compile_options(tessera_core PUBLIC $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-fno-partial-inlining>)
if(fmt_VERSION VERSION_GREATER_EQUAL 12.2) # whose <fmt/core.h> declares fmt::format only on request
  target_compile_definitions(tessera_core PUBLIC FMT_DEPRECATED_HEAVY_CORE)
endif()
tessera_link_optional(tessera_core DLPACK dlpack/dlpack.h "" dlpack.cpp)
if(TESSERA_WITH_CUDA)
  target_link_libraries(tessera_core PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
endif()
