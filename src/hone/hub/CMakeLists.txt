find_package(CURL REQUIRED)
find_package(jwt-cpp CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)

hone_layer(hub
  SOURCES cache.cpp dataset.cpp dataset_splits.cpp digests.cpp download.cpp http.cpp hub.cpp
          listings.cpp needs.cpp own_cache.cpp push.cpp remote.cpp retries.cpp route.cpp run_mark.cpp runs.cpp
          selection.cpp settings.cpp source.cpp
          stores/gcs.cpp stores/google_credentials.cpp stores/kaggle.cpp
          stores/lease.cpp stores/mirror.cpp stores/snapshot.cpp stores/store.cpp
          stores/stored_run.cpp stores/unpack.cpp
  PUBLIC hone::base
  PRIVATE hone::config CURL::libcurl OpenSSL::Crypto PkgConfig::zip PkgConfig::zlib
          jwt-cpp::jwt-cpp yaml-cpp::yaml-cpp)
hone_embed(hone_hub push.py stores/google_token.py)
target_compile_definitions(hone_hub PRIVATE JWT_DISABLE_PICOJSON ZLIB_CONST HONE_VERSION="${PROJECT_VERSION}")
target_compile_options(hone_hub PRIVATE -O1)  # The network and OpenSSL set the pace.

# A module, so that only a command that names an S3 bucket loads AWS's library.
option(HONE_S3 "Read and write S3 buckets" ON)
if(HONE_S3)
  find_package(ZLIB REQUIRED)
  find_package(AWSSDK CONFIG REQUIRED COMPONENTS s3)
  add_library(hone_s3 MODULE stores/s3/bucket.cpp stores/s3/settings.cpp)
  set_target_properties(hone_s3 PROPERTIES OUTPUT_NAME hone-s3 PREFIX "" DEFINE_SYMBOL "")
  target_compile_options(hone_s3 PRIVATE -O0)
  target_link_libraries(hone_s3 PRIVATE hone::hub hone::config ${AWSSDK_LINK_LIBRARIES})
endif()
