if(NOT PJRT_INCLUDE_DIR)
  return()
endif()

add_library(stand_in_tpu MODULE stand_in.cpp)
set_target_properties(stand_in_tpu PROPERTIES OUTPUT_NAME libtpu PREFIX "" DEFINE_SYMBOL ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-in/libtpu)
target_include_directories(stand_in_tpu SYSTEM PRIVATE ${PJRT_INCLUDE_DIR})
target_link_libraries(stand_in_tpu PRIVATE ${CMAKE_DL_LIBS})
