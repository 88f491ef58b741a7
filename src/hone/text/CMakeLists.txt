find_package(simdjson CONFIG REQUIRED)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)

hone_layer(text
  SOURCES added_tokens.cpp bpe.cpp character_map.cpp chat.cpp chat_template.cpp conventions.cpp
          messages.cpp normalizer.cpp omissions.cpp pattern.cpp pre_tokenizer.cpp prompting.cpp
          replies.cpp tool_calls.cpp tokenizer.cpp tokenizer_edits.cpp
          tokenizer_files.cpp tokenizer_json.cpp turn_encoder.cpp turns.cpp unicode.cpp unigram.cpp vocabulary.cpp
          word_model.cpp
          jinja/evaluator.cpp jinja/expression_parser.cpp jinja/filters.cpp jinja/functions.cpp
          jinja/lexer.cpp jinja/limits.cpp jinja/methods.cpp jinja/operators.cpp jinja/parser.cpp
          jinja/predicates.cpp jinja/printing.cpp jinja/render.cpp jinja/scopes.cpp
          jinja/sequence_filters.cpp jinja/strings.cpp jinja/value.cpp
  PUBLIC hone::base
  PRIVATE simdjson::simdjson PkgConfig::pcre2 PkgConfig::utf8proc)

# A module, so that only a tokenizer without a tokenizer.json loads protobuf.
find_package(Protobuf CONFIG REQUIRED)
find_library(SENTENCEPIECE_LIBRARY sentencepiece REQUIRED)
add_library(hone_sentencepiece MODULE sentencepiece.cpp)
set_target_properties(hone_sentencepiece PROPERTIES
  OUTPUT_NAME hone-sentencepiece PREFIX "" DEFINE_SYMBOL "")
target_compile_options(hone_sentencepiece PRIVATE -O1)
target_link_libraries(hone_sentencepiece PRIVATE hone::text ${SENTENCEPIECE_LIBRARY}
                                                 protobuf::libprotobuf-lite)
