find_package(hwy CONFIG REQUIRED)

# The tests of ops use this too.
add_library(hone_kernel_test_support STATIC support.cpp)
target_link_libraries(hone_kernel_test_support PUBLIC hone::kernels hone_test_support
                      PRIVATE hwy::hwy)
target_compile_options(hone_kernel_test_support PRIVATE -O1)
if(TARGET hone_simd_avx512_bf16)
  target_sources(hone_kernel_test_support PRIVATE emulated_bf16.cpp)
  target_compile_definitions(hone_kernel_test_support PRIVATE HONE_SIMD=emulated_bf16
    HONE_SIMD_TARGET=HWY_AVX3_ZEN4 HWY_BASELINE_TARGETS=HWY_AVX3_ZEN4 HWY_COMPILE_ONLY_STATIC)
endif()

hone_tests(kernels SOURCES attention_test.cpp matmul_test.cpp rowwise_test.cpp runtime_test.cpp
           LIBS hone_kernel_test_support)
if(TARGET hone_simd_avx512_bf16)
  target_sources(kernels_tests PRIVATE emulated_amx.cpp)
  set_source_files_properties(emulated_amx.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
target_compile_options(kernels_tests PRIVATE -O1)  # The loops in fp64 take most of the time.
# Some tests start more threads than there are cores, and waiting ones must not spin.
set_property(TEST kernels APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
