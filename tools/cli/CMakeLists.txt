file(GLOB bench_sources CONFIGURE_DEPENDS ../bench/*.cpp)
add_executable(tessera_cli main.cpp ${bench_sources})
set_target_properties(tessera_cli PROPERTIES OUTPUT_NAME tessera)
tessera_compile_options(tessera_cli)
target_link_libraries(tessera_cli PRIVATE tessera::train)

install(TARGETS tessera_cli)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/configs DESTINATION ${CMAKE_INSTALL_DATADIR}/tessera)
