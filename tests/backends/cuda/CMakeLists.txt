# hone loads this in place of its CUDA module when the folder is in LD_LIBRARY_PATH.
add_library(stand_in_gpu MODULE stand_in.cpp)
set_target_properties(stand_in_gpu PROPERTIES OUTPUT_NAME hone-cuda PREFIX "" DEFINE_SYMBOL ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-in)
target_compile_options(stand_in_gpu PRIVATE -O1)
target_link_libraries(stand_in_gpu PRIVATE hone::backends)
