find_package(simdjson CONFIG REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

hone_layer(text
  SOURCES added_tokens.cpp bpe.cpp normalizer.cpp pattern.cpp pre_tokenizer.cpp tokenizer.cpp
          tokenizer_files.cpp tokenizer_json.cpp unicode.cpp vocabulary.cpp
  PUBLIC hone::base
  PRIVATE simdjson::simdjson PkgConfig::pcre2 PkgConfig::utf8proc)
