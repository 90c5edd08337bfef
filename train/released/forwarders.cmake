# Makes a header at each old path of paths.txt. Only programs that link the library see them, and not its own sources.
set(forwarders ${PROJECT_BINARY_DIR}/released_include)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/paths.txt)
file(STRINGS ${CMAKE_CURRENT_LIST_DIR}/paths.txt rows REGEX "^train/")
foreach(row IN LISTS rows)
  separate_arguments(paths UNIX_COMMAND "${row} train/released/names.h")
  list(POP_FRONT paths old_path)
  list(TRANSFORM paths REPLACE ".+" "#include <tessera/\\0>")
  list(JOIN paths "\n" includes)
  file(CONFIGURE OUTPUT ${forwarders}/tessera/${old_path}
       CONTENT "// The path of an earlier release, which keeps working.\n#pragma once\n\n${includes}\n")
endforeach()
target_include_directories(tessera_train INTERFACE $<BUILD_INTERFACE:${forwarders}>)
install(DIRECTORY ${forwarders}/ DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
