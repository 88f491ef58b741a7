find_package(CURL REQUIRED)
find_package(OpenSSL REQUIRED)

hone_layer(hub
  SOURCES cache.cpp download.cpp http.cpp hub.cpp listings.cpp needs.cpp remote.cpp runs.cpp
          settings.cpp source.cpp
  PUBLIC hone::base
  PRIVATE hone::config CURL::libcurl OpenSSL::Crypto)
target_compile_definitions(hone_hub PRIVATE HONE_VERSION="${PROJECT_VERSION}")
target_compile_options(hone_hub PRIVATE -O1)  # The network and OpenSSL set the pace.
