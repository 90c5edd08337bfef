set(examples training_loop embed_threads)
if(TESSERA_WITH_MPI)
  list(APPEND examples sharded_classifier)
endif()

foreach(example IN LISTS examples)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE tessera::tessera)
endforeach()
if(TESSERA_WITH_MPI)
  target_link_libraries(sharded_classifier PRIVATE MPI::MPI_CXX)
endif()
add_subdirectory(extension)

foreach(example IN LISTS examples ITEMS extension)
  tessera_compile_options(${example})
  target_compile_options(${example} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>) # builds sooner, as the tests do
endforeach()
