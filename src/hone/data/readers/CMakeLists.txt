find_package(simdjson CONFIG REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

hone_layer(data_readers
  SOURCES bin_tokens.cpp byte_stream.cpp columns.cpp csv_header.cpp csv_record.cpp csv_rows.cpp
          json_parser.cpp json_rows.cpp mapped_tokens.cpp npy_tokens.cpp reader.cpp text_rows.cpp
          text_stream.cpp
  PUBLIC hone::base
  PRIVATE simdjson::simdjson PkgConfig::utf8proc PkgConfig::zlib PkgConfig::zstd ${CMAKE_DL_LIBS})
set_target_properties(hone_data_readers PROPERTIES BUILD_RPATH "$ORIGIN")
target_compile_definitions(hone_data_readers PRIVATE ZLIB_CONST
  HONE_ARROW=$<BOOL:${HONE_ARROW}> HONE_HDF5=$<BOOL:${HONE_HDF5}>)
