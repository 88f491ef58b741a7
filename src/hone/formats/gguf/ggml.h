#pragma once

#include <cstdint>

// The module hone-ggml.so, so that only an export to such a type loads ggml.
namespace hone::formats::gguf {

// Quantises `count` values, which are whole blocks of ggml's type of that number.
extern "C" void hone_ggml_quantize(uint32_t type, const float* values, int64_t count, void* codes);

}  // namespace hone::formats::gguf
