# hone_folder(NAME [USES folders...]) builds src/hone/NAME. tests/test_layers.py checks the rest.
macro(hone_folder name)
  add_subdirectory(src/hone/${name})
endmacro()

# hone_layer(NAME SOURCES ... [PUBLIC libs...] [PRIVATE libs...]) makes the library hone::NAME.
function(hone_layer name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(hone_${name} SHARED ${ARG_SOURCES})
  add_library(hone::${name} ALIAS hone_${name})
  # One definition for all layers, so that they can share a precompiled header.
  set_target_properties(hone_${name} PROPERTIES DEFINE_SYMBOL "")
  target_include_directories(hone_${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>
                                                 $<INSTALL_INTERFACE:include>)
  target_link_libraries(hone_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# hone_embed(TARGET FILE...) lets the target include each FILE.inc as a string, so that the program
# needs no file beside it.
function(hone_embed target)
  foreach(file ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR}/${file})
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"embedded(@text@)embedded\"\n" @ONLY)
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

# hone_test_program(NAME LIBRARY) makes a program from NAME.cpp, for the Python tests to drive.
function(hone_test_program name library)
  add_executable(${name} ${name}.cpp)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE ${library})
endfunction()

# hone_tests(LAYER SOURCES ... [LIBS libs...]) makes the test program LAYER_tests.
function(hone_tests layer)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBS" ${ARGN})
  add_executable(${layer}_tests ${ARG_SOURCES})
  set_target_properties(${layer}_tests PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)
  target_compile_options(${layer}_tests PRIVATE -O0)  # Compiling takes longer than running.
  target_link_libraries(${layer}_tests PRIVATE hone::${layer} hone_test_support ${ARG_LIBS})
  add_test(NAME ${layer} COMMAND ${layer}_tests --gtest_brief=1)
  set_tests_properties(${layer} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
endfunction()
