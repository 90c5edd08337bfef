find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

tessera_layer(core)
target_link_libraries(tessera_core PUBLIC fmt::fmt
  PRIVATE Threads::Threads $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
if(TESSERA_WITH_CUDA)
  target_link_libraries(tessera_core PRIVATE CUDA::cudart)
endif()
