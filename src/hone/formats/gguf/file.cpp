#include "hone/formats/gguf/file.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/integers.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/threads.h"

namespace hone::formats::gguf {

namespace {

enum ValueType : uint32_t { kUint32 = 4, kInt32, kFloat32, kBool, kString, kArray };

constexpr int64_t kAlignment = 32;

struct Q8Block {
  static constexpr int64_t kSize = 32;

  c10::Half scale;
  std::array<int8_t, kSize> codes;
};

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
  if (type == Type::kQ8) return count / Q8Block::kSize * static_cast<int64_t>(sizeof(Q8Block));
  return count * (type == Type::kF32 ? 4 : 2);
}

Tensor in_q8(const Tensor& values) {
  Tensor bytes = values.new_empty({bytes_for(values.numel(), Type::kQ8)}, at::kByte);
  auto* blocks = static_cast<Q8Block*>(bytes.data_ptr());
  const float* all = ops::floats_of(values);
  ops::parallel_ranges(values.numel() / Q8Block::kSize, Q8Block::kSize,
                       [&](int64_t begin, int64_t end) {
                         for (int64_t b = begin; b < end; ++b) {
                           const std::span<const float> x(all + b * Q8Block::kSize, Q8Block::kSize);
                           float largest = 0;
                           for (const float value : x) largest = std::max(largest, std::abs(value));
                           const float scale = largest / 127;
                           const float inverse = scale > 0 ? 1 / scale : 0;
                           blocks[b].scale = scale;
                           for (size_t i = 0; i < x.size(); ++i)
                             blocks[b].codes[i] = static_cast<int8_t>(std::round(x[i] * inverse));
                         }
                       });
  return bytes;
}

Tensor encoded(const std::string& name, const Tensor& values, Type type) {
  if (type == Type::kQ8) return in_q8(values.to(at::kFloat));
  if (type != Type::kF16) return values.to(type == Type::kF32 ? at::kFloat : at::kBFloat16);
  Tensor halves = values.to(at::kHalf);
  if (halves.isinf().any().item<bool>()) {
    throw InputError("--type: {} has values too large for f16; use bf16", name);
  }
  return halves;
}

}  // namespace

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
  if (type == Type::kQ8 && tensor.shape.back() % Q8Block::kSize != 0) type = Type::kF16;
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
