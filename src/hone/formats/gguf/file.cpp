#include "hone/formats/gguf/file.h"

#include <c10/util/accumulate.h>

#include <map>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/base/module.h"
#include "hone/formats/gguf/ggml.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/threads.h"

namespace hone::formats::gguf {

namespace {

enum ValueType : uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

constexpr int64_t kAlignment = 32;

template <class T>
void append(std::string& bytes, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    append<uint64_t>(bytes, value.size());
    bytes += value;
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

template <class T>
void append_list(std::string& bytes, ValueType type, const std::vector<T>& values) {
  append(bytes, type);
  append<uint64_t>(bytes, values.size());
  for (const T& value : values) append(bytes, value);
}

int64_t bytes_for(int64_t count, Type type) {
  static const std::map<Type, int64_t> block_bytes = {
      {Type::kF32, 4},   {Type::kF16, 2},       {Type::kBF16, 2}, {Type::kQ4, 18},
      {Type::kQ5, 22},   {Type::kQ5Offset, 24}, {Type::kQ8, 34},  {Type::kQ4K, 144},
      {Type::kQ5K, 176}, {Type::kQ6K, 210}};
  return count / block_size(type) * block_bytes.at(type);
}

Tensor quantized(const Tensor& values, Type type) {
  static const auto quantize =
      function_in_module<decltype(hone_ggml_quantize)>("ggml", "hone_ggml_quantize");
  Tensor bytes = values.new_empty({bytes_for(values.numel(), type)}, at::kByte);
  auto* codes = static_cast<char*>(bytes.data_ptr());
  const float* all = ops::floats_of(values);
  const int64_t block = block_size(type);
  ops::parallel_ranges(values.numel() / block, 16 * block, [&](int64_t begin, int64_t end) {
    quantize(static_cast<uint32_t>(type), all + begin * block, (end - begin) * block,
             codes + bytes_for(begin * block, type));
  });
  return bytes;
}

Tensor encoded(const std::string& name, const Tensor& values, Type type) {
  if (block_size(type) > 1) {
    if (!values.isfinite().all().item<bool>())
      throw InputError("{} has values that are not finite; check the run", name);
    return quantized(values.to(at::kFloat), type);
  }
  if (type != Type::kF16) return values.to(type == Type::kF32 ? at::kFloat : at::kBFloat16);
  Tensor halves = values.to(at::kHalf);
  if (halves.isinf().any().item<bool>()) {
    throw InputError("--type: {} has values too large for f16; use bf16", name);
  }
  return halves;
}

}  // namespace

int64_t block_size(Type type) {
  if (type == Type::kF32 || type == Type::kF16 || type == Type::kBF16) return 1;
  return type >= Type::kQ4K ? 256 : 32;
}

std::string& Writer::start_value(const std::string& key, uint32_t type) {
  ++value_count_;
  append(values_, key);
  append(values_, type);
  return values_;
}

void Writer::set_count(const std::string& key, int64_t value) {
  append(start_value(key, kUint32), static_cast<uint32_t>(value));
}

void Writer::set_number(const std::string& key, double value) {
  append(start_value(key, kFloat32), static_cast<float>(value));
}

void Writer::set_flag(const std::string& key, bool value) {
  append(start_value(key, kBool), value);
}

void Writer::set_text(const std::string& key, std::string_view value) {
  append(start_value(key, kString), value);
}

void Writer::set_list(const std::string& key, const std::vector<std::string>& values) {
  append_list(start_value(key, kArray), kString, values);
}

void Writer::set_list(const std::string& key, const std::vector<int32_t>& values) {
  append_list(start_value(key, kArray), kInt32, values);
}

void Writer::set_list(const std::string& key, const std::vector<float>& values) {
  append_list(start_value(key, kArray), kFloat32, values);
}

void Writer::add(std::string name, model::LazyTensor tensor, Type type) {
  tensors_.push_back({std::move(name), std::move(tensor), type});
}

void Writer::write(const fs::path& path) const {
  std::string header = "GGUF";
  append<uint32_t>(header, 3);
  append<uint64_t>(header, tensors_.size());
  append(header, value_count_);
  header += values_;
  int64_t offset = 0;
  for (const auto& [name, tensor, type] : tensors_) {
    append(header, name);
    append<uint32_t>(header, tensor.shape.size());
    for (const int64_t size : tensor.shape | std::views::reverse) append(header, size);
    append(header, type);
    append(header, offset);
    offset += round_up(bytes_for(c10::multiply_integers(tensor.shape), type), kAlignment);
  }

  File file(path);
  const auto pad = [&](int64_t size) {
    file.write(std::string(round_up(size, kAlignment) - size, '\0'));
  };
  file.write(header);
  pad(std::ssize(header));
  for (const auto& [name, tensor, type] : tensors_) {
    const Tensor values = tensor.make().detach().contiguous();
    constexpr int64_t kPiece = 1 << 22;
    for (const Tensor& piece : values.view(-1).split(kPiece)) {
      const Tensor stored = encoded(name, piece, type);
      file.write({static_cast<const char*>(stored.const_data_ptr()), stored.nbytes()});
    }
    pad(bytes_for(values.numel(), type));
    model::evict(values);
  }
}

}  // namespace hone::formats::gguf
