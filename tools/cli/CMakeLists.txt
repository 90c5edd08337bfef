file(GLOB bench_sources CONFIGURE_DEPENDS ../bench/*.cpp)
add_executable(tessera_cli main.cpp ${bench_sources})
# Once installed it still finds libraries that lie outside the system's folders, as CUDA's often do.
set_target_properties(tessera_cli PROPERTIES OUTPUT_NAME tessera INSTALL_RPATH_USE_LINK_PATH ON)
tessera_compile_options(tessera_cli)
tessera_compile_together(tessera_cli)
target_link_libraries(tessera_cli PRIVATE tessera::train)

install(TARGETS tessera_cli)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION ${CMAKE_INSTALL_DATADIR}/tessera)
