hone_layer(dialects
  SOURCES dialects.cpp key_table.cpp load.cpp modules.cpp rates.cpp section.cpp translation.cpp
          cerebras/cerebras.cpp cerebras/legacy.cpp cerebras/model.cpp cerebras/optimizer.cpp
          cerebras/sparsity.cpp maxtext/families.cpp maxtext/layers.cpp maxtext/maxtext.cpp
          maxtext/model.cpp maxtext/named_models.cpp pax/pax.cpp tunix/layers.cpp tunix/model.cpp
          tunix/named_models.cpp tunix/optax.cpp tunix/tunix.cpp
  PUBLIC hone::config)
# It runs once, on a page of text.
target_compile_options(hone_dialects PRIVATE -O1)

# The tables of foreign keys are built in, so that the program needs no file beside it.
foreach(dialect tunix maxtext cerebras pax)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${dialect}/keys.yaml)
  file(READ ${dialect}/keys.yaml table)
  file(CONFIGURE OUTPUT hone/dialects/${dialect}/keys.inc CONTENT "R\"yaml(@table@)yaml\"\n" @ONLY)
endforeach()
target_include_directories(hone_dialects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
