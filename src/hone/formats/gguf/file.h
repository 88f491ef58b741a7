#pragma once

#include <string>
#include <vector>

#include "hone/base/files.h"
#include "hone/formats/safetensors.h"

// The GGUF container, version 3, as ggml's docs/gguf.md describes it.
namespace hone::formats::gguf {

// The values are ggml's.
enum class Type : uint32_t {
  kF32 = 0,
  kF16 = 1,
  kQ4 = 2,
  kQ5 = 6,
  kQ5Offset = 7,
  kQ8 = 8,
  kQ4K = 12,
  kQ5K = 13,
  kQ6K = 14,
  kBF16 = 30
};

// How many neighbours in a row are stored together.
int64_t block_size(Type type);

class Writer {
 public:
  void set_count(const std::string& key, int64_t value);
  void set_number(const std::string& key, double value);
  void set_flag(const std::string& key, bool value);
  void set_text(const std::string& key, std::string_view value);
  void set_list(const std::string& key, const std::vector<std::string>& values);
  void set_list(const std::string& key, const std::vector<int32_t>& values);
  void set_list(const std::string& key, const std::vector<float>& values);

  // Its rows are whole blocks of the type.
  void add(std::string name, model::LazyTensor tensor, Type type);

  // Makes the tensors one at a time.
  void write(const fs::path& path) const;

 private:
  struct Entry {
    std::string name;
    model::LazyTensor tensor;
    Type type;
  };

  std::string& start_value(const std::string& key, uint32_t type);

  std::string values_;
  uint64_t value_count_ = 0;
  std::vector<Entry> tensors_;
};

}  // namespace hone::formats::gguf
