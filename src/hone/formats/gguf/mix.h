#pragma once

#include "hone/formats/gguf/family.h"

namespace hone::formats::gguf {

// A file's type, by which most of its matrices have `type`.
struct FileType {
  const char* name;
  Type type;
  int number;  // general.file_type
};

// For one of the names that `hone export --type` takes.
const FileType& file_type(std::string_view name);

struct FileMatrix {
  std::string name;  // In the file.
  int64_t row_size;
};

// The type of each of a model's matrices, which come in the order of the layers. These are the
// choices of llama-quantize, which gives more bits to those that quantising hurts most.
std::vector<Type> mix_types(std::span<const FileMatrix> matrices, Type usual,
                            const model::Architecture& architecture, const Family& family);

}  // namespace hone::formats::gguf
