hone_layer(report
  SOURCES answers.cpp curve.cpp excerpts.cpp metrics.cpp model_card.cpp page.cpp runs.cpp samples.cpp step_log.cpp
  PUBLIC hone::base
  PRIVATE hone::config hone::data_readers hone::hub)
target_compile_options(hone_report PRIVATE -O1)  # Parsing sets the pace, and is done elsewhere.
set_source_files_properties(page.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# The page's files are built in, as string literals, so that the program needs none beside it.
function(embed_in_page name)
  list(TRANSFORM ARGN PREPEND page/)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  foreach(file IN LISTS ARGN)
    file(READ ${file} part)
    string(APPEND text "${part}")
  endforeach()
  file(CONFIGURE OUTPUT hone/report/page/${name}.inc CONTENT "R\"page(@text@)page\"\n" @ONLY)
endfunction()
embed_in_page(page.html page.html)
embed_in_page(style.css style.css)
embed_in_page(script.js format.js axes.js chart.js samples.js answers.js page.js)
target_include_directories(hone_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
