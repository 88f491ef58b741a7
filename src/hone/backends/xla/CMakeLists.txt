# PJRT's header comes with XLA's plug-in for CPUs. Without it, `device: xla` says what is missing.
find_package(Python QUIET COMPONENTS Interpreter)
find_path(PJRT_INCLUDE_DIR pjrt_c_api.h HINTS ${Python_SITELIB}
          PATH_SUFFIXES xla_plugins/xla_cpu_pjrt/include)
if(NOT PJRT_INCLUDE_DIR)
  return()
endif()

add_library(hone_xla MODULE attention.cpp backend.cpp cache.cpp client.cpp experts.cpp
            flash_attention.cpp graph.cpp hlo.cpp int8.cpp key_values.cpp layout.cpp lazy_tensor.cpp
            loops.cpp losses.cpp module.cpp plugin.cpp products.cpp program.cpp runtime.cpp
            stacks.cpp topology.cpp
            lowerings/elementwise.cpp lowerings/indexing.cpp lowerings/lowering.cpp
            lowerings/reductions.cpp lowerings/shapes.cpp)
set_target_properties(hone_xla PROPERTIES OUTPUT_NAME hone-xla PREFIX "" DEFINE_SYMBOL "")
target_include_directories(hone_xla SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
target_link_libraries(hone_xla PRIVATE hone::ops hone::config ${CMAKE_DL_LIBS})
target_compile_options(hone_xla PRIVATE -O1)  # It only writes the programs.
