#include "hone/formats/gguf/ggml.h"

#include <ggml.h>

namespace hone::formats::gguf {

// Without a matrix of importances each block is quantised alone, so they can all be one row.
void hone_ggml_quantize(uint32_t type, const float* values, int64_t count, void* codes) {
  ggml_quantize_chunk(static_cast<ggml_type>(type), values, codes, 0, 1, count, nullptr);
}

}  // namespace hone::formats::gguf
