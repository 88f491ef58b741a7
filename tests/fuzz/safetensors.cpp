// A safetensors file. An input that starts with { is a header, and gets its length and some data.
#include "hone/formats/safetensors.h"

#include <array>
#include <bit>

#include "fuzz/target.h"
#include "hone/base/error.h"

namespace hone::fuzz {
namespace {

std::string file_around(std::string_view header) {
  const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(size.data(), size.size()).append(header).append(64, '\1');
}

void read_tensors(std::string_view input) {
  const std::string bytes = input.starts_with('{') ? file_around(input) : std::string(input);
  const NamedTensors tensors = formats::read_safetensors(write_input("read.safetensors", bytes));
  for (const auto& [name, tensor] : tensors) {
    require(tensor.nbytes() <= bytes.size(), "{} is larger than its file", name);
  }
  // Writing reads every byte.
  const fs::path copy = write_input("written.safetensors", "");
  formats::write_safetensors(copy, tensors);
  require(formats::read_safetensors(copy).size() == tensors.size(), "the copy has other tensors");
}

std::vector<std::string> tensor_seeds() {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
      "b": {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]},
      "c": {"dtype": "I64", "shape": [4, 0, 2], "data_offsets": [26, 26]}})";
  return {header, file_around(header), "version https://git-lfs"};
}

std::string tensor_words() { return "F16 F64 I32 I16 I8 U8 BOOL F8_E4M3"; }

const bool kSafetensors = declare({read_tensors, tensor_seeds, tensor_words});

}  // namespace
}  // namespace hone::fuzz
