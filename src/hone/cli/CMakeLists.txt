find_package(CLI11 CONFIG REQUIRED)

add_executable(hone_main job_flags.cpp main.cpp)
set_target_properties(hone_main PROPERTIES OUTPUT_NAME hone BUILD_RPATH "$ORIGIN/../lib")
target_compile_definitions(hone_main PRIVATE HONE_VERSION="${PROJECT_VERSION}")
target_compile_options(hone_main PRIVATE -O1)
target_link_libraries(hone_main PRIVATE hone::base hone::config CLI11::CLI11 ${CMAKE_DL_LIBS})

# Not named `hone`, which Ninja takes to mean the executable alone.
add_custom_target(program ALL DEPENDS hone_main)

function(hone_command name)
  add_library(hone_command_${name} MODULE ${name}.cpp)
  set_target_properties(hone_command_${name} PROPERTIES
    OUTPUT_NAME hone-${name} PREFIX "" DEFINE_SYMBOL "")
  target_link_libraries(hone_command_${name} PRIVATE ${ARGN})
  add_dependencies(program hone_command_${name})
endfunction()

hone_command(schema hone::config)
hone_command(job hone::launch)
target_compile_options(hone_command_job PRIVATE -O0)
hone_command(tokenize hone::hub hone::text)
hone_command(data hone::hub hone::data)
hone_command(generate hone::generate hone::data)
hone_command(chat hone::generate)
hone_command(export hone::model)
hone_command(plan hone::tasks)
hone_command(train hone::tasks)
hone_command(eval hone::tasks)
foreach(name generate chat export plan train eval)
  target_precompile_headers(hone_command_${name} REUSE_FROM hone_ops)
endforeach()
