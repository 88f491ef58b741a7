find_package(CLI11 CONFIG REQUIRED)

add_executable(hone_main main.cpp)
set_target_properties(hone_main PROPERTIES OUTPUT_NAME hone BUILD_RPATH "$ORIGIN/../lib")
target_compile_definitions(hone_main PRIVATE HONE_VERSION="${PROJECT_VERSION}")
target_compile_options(hone_main PRIVATE -O1)
target_link_libraries(hone_main PRIVATE hone::base hone::config CLI11::CLI11 ${CMAKE_DL_LIBS})

add_custom_target(hone ALL DEPENDS hone_main)

function(hone_command name)
  if(NOT EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cpp)
    return()
  endif()
  add_library(hone_command_${name} MODULE ${name}.cpp)
  set_target_properties(hone_command_${name} PROPERTIES
    OUTPUT_NAME hone-${name} PREFIX "" DEFINE_SYMBOL "")
  foreach(layer IN LISTS ARGN)
    if(TARGET ${layer})
      target_link_libraries(hone_command_${name} PRIVATE ${layer})
    endif()
  endforeach()
  add_dependencies(hone hone_command_${name})
endfunction()

hone_command(schema hone::config)
hone_command(tokenize hone::hub hone::text)
hone_command(data hone::hub hone::data)
