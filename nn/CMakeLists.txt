tessera_layer(nn)
target_link_libraries(tessera_nn PUBLIC tessera::distributed)
