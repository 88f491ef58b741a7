# `cmake --install` has two components: `program` is the command with its libraries, and
# `development` is the headers and what find_package(hone) reads.
include(CMakePackageConfigHelpers)

# The programs, shared libraries and modules that src/ declares in or below the folder.
function(hone_targets_below folder result)
  set(found "")
  get_property(targets DIRECTORY ${folder} PROPERTY BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type MATCHES "EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY")
      list(APPEND found ${target})
    endif()
  endforeach()
  get_property(children DIRECTORY ${folder} PROPERTY SUBDIRECTORIES)
  set(sources ${PROJECT_SOURCE_DIR}/src)
  foreach(child IN LISTS children)
    cmake_path(IS_PREFIX sources ${child} is_source)
    if(is_source)
      hone_targets_below(${child} below)
      list(APPEND found ${below})
    endif()
  endforeach()
  set(${result} ${found} PARENT_SCOPE)
endfunction()

# One search path serves the build folder and the prefix, which are laid out alike. To rewrite it
# on installing, CMake would pad it with empty entries, and those mean the working folder.
function(hone_search_path target)
  set_target_properties(${target} PROPERTIES
    INSTALL_RPATH "${ARGN}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# A wheel installs inside its Python package.
if(SKBUILD)
  set(HONE_HOME hone/)
else()
  set(HONE_HOME "")
endif()

hone_targets_below(${PROJECT_SOURCE_DIR} hone_targets)
foreach(target IN LISTS hone_targets)
  hone_search_path(${target} $ORIGIN/../lib)
  set(export "")
  get_target_property(type ${target} TYPE)
  if(type STREQUAL "SHARED_LIBRARY")
    string(REGEX REPLACE "^hone_" "" name ${target})
    set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
    target_compile_features(${target} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
    set(export EXPORT hone-targets)
  endif()
  install(TARGETS ${target} ${export}
          RUNTIME DESTINATION ${HONE_HOME}bin COMPONENT program
          LIBRARY DESTINATION ${HONE_HOME}lib COMPONENT program)
endforeach()

install(DIRECTORY src/hone DESTINATION include COMPONENT development
        FILES_MATCHING PATTERN "*.h" PATTERN cli EXCLUDE PATTERN __pycache__ EXCLUDE)
install(EXPORT hone-targets NAMESPACE hone:: DESTINATION lib/cmake/hone COMPONENT development)
cmake_path(SET HONE_DEPENDENCY_PREFIX NORMALIZE ${fmt_DIR}/../../..)
configure_file(cmake/hone-config.cmake.in package/hone-config.cmake @ONLY)
write_basic_package_version_file(package/hone-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/package/hone-config.cmake
              ${PROJECT_BINARY_DIR}/package/hone-config-version.cmake cmake/libtorch.cmake
        DESTINATION lib/cmake/hone COMPONENT development)
