option(HONE_ARROW "Read Parquet and Arrow files" ON)
option(HONE_HDF5 "Read HDF5 files" ON)

find_package(simdjson CONFIG REQUIRED)
pkg_check_modules(expat REQUIRED IMPORTED_TARGET expat)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

hone_layer(data_readers
  SOURCES bin_tokens.cpp byte_stream.cpp cells.cpp columns.cpp csv_header.cpp csv_record.cpp
          csv_rows.cpp json_layouts.cpp json_parser.cpp json_rows.cpp mapped_tokens.cpp
          npy_tokens.cpp reader.cpp records.cpp table.cpp text_rows.cpp text_stream.cpp
          xlsx/number_format.cpp xlsx/package.cpp xlsx/rows.cpp xlsx/workbook.cpp
  PUBLIC hone::base
  PRIVATE simdjson::simdjson PkgConfig::expat PkgConfig::zip PkgConfig::zlib PkgConfig::zstd)
hone_embed(hone_data_readers records.py)
target_compile_definitions(hone_data_readers PRIVATE ZLIB_CONST
  HONE_ARROW=$<BOOL:${HONE_ARROW}> HONE_HDF5=$<BOOL:${HONE_HDF5}>)

# Readers with large dependencies are modules, so that only a run that needs one loads it.
function(hone_reader_module name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBS" ${ARGN})
  add_library(hone_reader_${name} MODULE ${ARG_SOURCES})
  set_target_properties(hone_reader_${name} PROPERTIES
    OUTPUT_NAME hone-${name} PREFIX "" DEFINE_SYMBOL "")
  target_link_libraries(hone_reader_${name} PRIVATE hone::base ${ARG_LIBS})
  add_dependencies(hone_data_readers hone_reader_${name})
endfunction()

if(HONE_ARROW)
  find_package(Parquet CONFIG REQUIRED)
  hone_reader_module(arrow SOURCES arrow_rows.cpp arrow_values.cpp LIBS Parquet::parquet_shared)
endif()

if(HONE_HDF5)
  find_package(HighFive CONFIG REQUIRED)
  hone_reader_module(hdf5 SOURCES hdf5_tokens.cpp LIBS HighFive::HighFive)
endif()

if(HONE_TESTS)
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/data/formats formats)
endif()
