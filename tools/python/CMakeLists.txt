# The Python package's native module. As the top of a build, it links an installed Tessera and compiles only itself.
cmake_minimum_required(VERSION 3.25)
project(tessera_python LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(tessera 0.1 REQUIRED)
  find_program(command tessera PATHS ${tessera_DIR}/../../.. ${tessera_DIR}/../../../.. PATH_SUFFIXES bin
               NO_DEFAULT_PATH REQUIRED)
  install(PROGRAMS ${command} DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
elseif(SKBUILD)
  install(TARGETS tessera_cli DESTINATION ${SKBUILD_SCRIPTS_DIR} COMPONENT python)
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(tessera_python NB_DOMAIN tessera NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(tessera_python PRIVATE tessera::tessera)
target_compile_options(tessera_python PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                              $<$<BOOL:${TESSERA_WERROR}>:-Werror>)

# A process has one copy of each CUDA library, whoever loads it first, and PyTorch may need a later one than the
# system's. So the folders in which pip keeps PyTorch's come first, and as an RPATH, which outranks LD_LIBRARY_PATH.
set(pip_folders cu13 cuda_runtime cublas cudnn nccl) # CUDA 13's libraries share one, and CUDA 12's each have their own
list(TRANSFORM pip_folders REPLACE ".+" "$ORIGIN/../nvidia/\\0/lib")
target_link_options(tessera_python PRIVATE LINKER:--disable-new-dtags LINKER:--exclude-libs,ALL)
set_target_properties(tessera_python PROPERTIES
  OUTPUT_NAME _native UNITY_BUILD ON CXX_SCAN_FOR_MODULES OFF
  INSTALL_RPATH "${pip_folders}" INSTALL_RPATH_USE_LINK_PATH ON)

nanobind_add_stub(tessera_python_stub MODULE _native OUTPUT _native.pyi DEPENDS tessera_python
                  PYTHON_PATH $<TARGET_FILE_DIR:tessera_python>)
install(TARGETS tessera_python DESTINATION tessera COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/_native.pyi DESTINATION tessera COMPONENT python EXCLUDE_FROM_ALL)
