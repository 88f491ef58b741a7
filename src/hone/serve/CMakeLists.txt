# Not the package's own target, which would bring in TLS and compression.
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
find_package(Threads REQUIRED)

hone_layer(serve
  SOURCES access.cpp api.cpp api_error.cpp grammars.cpp guidance.cpp http.cpp offer.cpp order.cpp parameters.cpp reply.cpp
          scheduler.cpp transcript.cpp
  PUBLIC hone::generate hone::data
  PRIVATE hone::config hone::data_readers hone::hub Threads::Threads)
hone_embed(hone_serve grammars.py)
target_include_directories(hone_serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_precompile_headers(hone_serve REUSE_FROM hone_ops)
# The model sets the pace, and optimising the HTTP library takes most of a minute.
set_source_files_properties(http.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -O0)
