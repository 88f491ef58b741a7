find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

hone_layer(kernels
  SOURCES arena.cpp attention/backward.cpp attention/blocks.cpp attention/forward.cpp
          attention/rounding.cpp blocking.cpp convolution.cpp delta_rule.cpp int8_matrix.cpp low_rank.cpp matmul.cpp pack.cpp
          paged.cpp quantize.cpp row_source.cpp rowwise.cpp shared_rows.cpp simd.cpp threads.cpp update.cpp
  PUBLIC hone::base
  PRIVATE hwy::hwy OpenMP::OpenMP_CXX)

# Highway enables an instruction set by pragma, for the loops alone. A -march flag would also reach
# inline functions of the standard library, which the linker may then pick for every caller.
function(hone_simd name target)
  add_library(hone_simd_${name} OBJECT simd/table.cpp)
  target_include_directories(hone_simd_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(hone_simd_${name} PRIVATE hwy::hwy)
  target_compile_definitions(hone_simd_${name} PRIVATE HONE_SIMD=${name} HONE_SIMD_TARGET=${target}
                             HWY_BASELINE_TARGETS=${target} HWY_COMPILE_ONLY_STATIC)
  target_compile_options(hone_simd_${name} PRIVATE -O3 -fno-math-errno -fno-trapping-math
                         -fvisibility=hidden)
  target_link_libraries(hone_kernels PRIVATE hone_simd_${name})
endfunction()

hone_simd(portable HWY_EMU128)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  hone_simd(avx2 HWY_AVX2)
  hone_simd(avx512 HWY_AVX3)
  hone_simd(avx512_bf16 HWY_AVX3_ZEN4)
  target_sources(hone_kernels PRIVATE simd/amx.cpp)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  hone_simd(neon HWY_NEON_WITHOUT_AES)
  hone_simd(neon_bf16 HWY_NEON_WITHOUT_AES)
  # Highway's own target for these instructions needs a newer compiler than Debian's.
  target_compile_definitions(hone_simd_neon_bf16 PRIVATE HONE_ARM_BF16 N_NEON_WITHOUT_AES=neon_bf16)
endif()
