set(HONE_PYTHON_DIR "" CACHE STRING
    "Where to install the package, relative to the prefix; by default lib/pythonX.Y/site-packages")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

if(SKBUILD)
  set(destination hone)
elseif(HONE_PYTHON_DIR)
  set(destination ${HONE_PYTHON_DIR}/hone)
else()
  set(destination lib/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/hone)
endif()
# The build folder holds a package that can be imported from there.
set(package ${PROJECT_BINARY_DIR}/python/hone)

nanobind_add_module(hone_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN hone
                    src/computation.cpp src/hooks.cpp src/module.cpp src/own_loop.cpp
                    src/own_rows.cpp src/sampler.cpp)
set_target_properties(hone_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(hone_python PRIVATE HONE_VERSION="${PROJECT_VERSION}")
target_link_libraries(hone_python PRIVATE hone::tasks hone::dialects hone::launch ${CMAKE_DL_LIBS})
add_dependencies(program hone_python)

# nanobind's own sources are not ours to keep free of warnings.
get_property(targets DIRECTORY PROPERTY BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^nanobind")
target_compile_options(${targets} PRIVATE -w -O1)
# Debian's pyconfig.h includes a file from the system's folder, which the toolchain does not search.
list(GET Python_INCLUDE_DIRS 0 python_headers)
target_compile_options(${targets} PUBLIC -idirafter${python_headers}/..)

file(RELATIVE_PATH to_libraries /${destination} /${HONE_HOME}lib)
if(SKBUILD)
  hone_search_path(hone_python $ORIGIN/${to_libraries})
else()
  hone_search_path(hone_python $ORIGIN/../../lib $ORIGIN/${to_libraries})
endif()

file(GLOB modules CONFIGURE_DEPENDS hone/*.py hone/*.pyi hone/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# Callables are called as the functions of a reward file are, by the same code.
set(generated)
foreach(file base/hone_worker.py tasks/rewards/worker.py)
  cmake_path(GET file FILENAME name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/hone/${file})
  file(READ ${PROJECT_SOURCE_DIR}/src/hone/${file} source)
  string(REPLACE "from hone_worker import" "from hone._hone_worker import" source "${source}")
  file(CONFIGURE OUTPUT ${package}/_${name} CONTENT "@source@" @ONLY)
  list(APPEND generated ${package}/_${name})
endforeach()

install(TARGETS hone_python LIBRARY DESTINATION ${destination} COMPONENT python)
install(FILES ${modules} ${generated} DESTINATION ${destination} COMPONENT python)

if(SKBUILD)
  install(FILES packaging/_hone_command.py DESTINATION . COMPONENT python)
  install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND [[${Python_EXECUTABLE}]]
                  [[${CMAKE_CURRENT_SOURCE_DIR}/packaging/bundle.py]]
                  \"\${CMAKE_INSTALL_PREFIX}/hone\" [[${HONE_DEPENDENCY_PREFIX}]])"
          COMPONENT python)
endif()
