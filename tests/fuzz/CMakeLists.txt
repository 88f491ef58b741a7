# scripts/fuzz makes this folder the top of a build with Clang's sanitizers. In an ordinary build
# nothing here is compiled, but clang-tidy reads it.
cmake_minimum_required(VERSION 3.25)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(hone_fuzz LANGUAGES C CXX)
  set(HONE_TESTS OFF CACHE BOOL "")
  set(CMAKE_CXX_STANDARD 20)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
  add_subdirectory(../.. hone EXCLUDE_FROM_ALL)
  set(is_fuzzing ON)
endif()

add_library(fuzz_driver OBJECT EXCLUDE_FROM_ALL driver.cpp mutate_json.cpp)
target_include_directories(fuzz_driver PUBLIC ..)
target_compile_definitions(fuzz_driver PUBLIC HONE_SOURCE="${hone_SOURCE_DIR}")
target_link_libraries(fuzz_driver PUBLIC hone::base)

# hone_fuzzer(NAME LIBS libs... [SOURCES files...]) makes the program fuzz_NAME from NAME.cpp.
# SOURCES, under src/hone, spare it a whole layer; what they call must be there only if it is reached.
function(hone_fuzzer name)
  cmake_parse_arguments(ARG "" "" "LIBS;SOURCES" ${ARGN})
  if(NOT is_fuzzing)
    target_sources(fuzz_driver PRIVATE ${name}.cpp)
    target_link_libraries(fuzz_driver PRIVATE ${ARG_LIBS})
    return()
  endif()
  list(TRANSFORM ARG_SOURCES PREPEND ${hone_SOURCE_DIR}/src/hone/)
  add_executable(fuzz_${name} ${name}.cpp ${ARG_SOURCES})
  set_target_properties(fuzz_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(fuzz_${name} PRIVATE -ffunction-sections -fdata-sections)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer -Wl,--gc-sections,-z,start-stop-gc)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_driver ${ARG_LIBS})
endfunction()

hone_fuzzer(jinja LIBS hone::text)
hone_fuzzer(messages LIBS hone::text)
hone_fuzzer(replies LIBS hone::text)
hone_fuzzer(tokenizer LIBS hone::text)
hone_fuzzer(rows LIBS hone::data_readers)
hone_fuzzer(yaml LIBS hone::config)
hone_fuzzer(dialects LIBS hone::dialects)
hone_fuzzer(safetensors LIBS hone::torch SOURCES formats/safetensors.cpp model/lazy_tensor.cpp)
hone_fuzzer(manifest LIBS hone::config hone::torch
  SOURCES model/architecture.cpp formats/checkpoint.cpp model/families.cpp model/json_keys.cpp
          model/own_family.cpp model/peft_config.cpp model/rope.cpp formats/safetensors.cpp model/lazy_tensor.cpp
          train/progress.cpp)
