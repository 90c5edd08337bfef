tessera_layer(distributed)
target_link_libraries(tessera_distributed PUBLIC tessera::ops)
