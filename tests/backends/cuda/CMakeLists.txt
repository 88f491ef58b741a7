# hone loads these in place of its CUDA module and NVIDIA's library when the folder is in
# LD_LIBRARY_PATH.
add_library(stand_in_gpu MODULE stand_in/attention.cpp stand_in/driver.cpp stand_in/memory.cpp
            stand_in/operators.cpp)
set_target_properties(stand_in_gpu PROPERTIES OUTPUT_NAME hone-cuda PREFIX "" DEFINE_SYMBOL "")
target_compile_options(stand_in_gpu PRIVATE -O1)
target_link_libraries(stand_in_gpu PRIVATE hone::backends)

add_library(stand_in_nvml MODULE stand_in/nvml.cpp)
set_target_properties(stand_in_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1)
add_dependencies(stand_in_gpu stand_in_nvml)

set_target_properties(stand_in_gpu stand_in_nvml PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/stand-in)
