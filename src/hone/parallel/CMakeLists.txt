hone_layer(parallel
  SOURCES agreement.cpp connection.cpp group.cpp host_link.cpp hosts.cpp mesh.cpp network.cpp pass_scheduler.cpp
          placement.cpp remote_folder.cpp secret.cpp shape.cpp sharded_weights.cpp store_server.cpp
          supervisor.cpp transport.cpp
          worker.cpp worker_group.cpp
  PUBLIC hone::ops hone::config)
target_precompile_headers(hone_parallel REUSE_FROM hone_ops)
target_include_directories(hone_parallel SYSTEM PRIVATE ${TORCH_INCLUDE_DIR}/torch/csrc/api/include)

# Some builds of libtorch have Gloo and lack its headers. Real ones are found first.
target_compile_options(hone_parallel PRIVATE -idirafter ${CMAKE_CURRENT_BINARY_DIR}/include)
foreach(header algorithm common/error context rendezvous/store transport/device)
  file(CONFIGURE OUTPUT include/gloo/${header}.h
       CONTENT "#include \"hone/parallel/gloo_declarations.h\"\n")
endforeach()
