#include "hone/formats/safetensors.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/accumulate.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "hone/base/error.h"
#include "hone/base/hash.h"
#include "hone/base/json.h"

namespace hone::formats {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr size_t kMostDimensions = 64;            // libtorch's operators take no more.
constexpr std::string_view kDamagedHeader = "its safetensors header is damaged";

struct StoredType {
  std::string_view name;
  at::ScalarType type;
};

constexpr std::array<StoredType, 12> kTypes = {{{"F32", at::kFloat},
                                                {"BF16", at::kBFloat16},
                                                {"F16", at::kHalf},
                                                {"F64", at::kDouble},
                                                {"F8_E4M3", at::kFloat8_e4m3fn},
                                                {"F8_E5M2", at::kFloat8_e5m2},
                                                {"I64", at::kLong},
                                                {"I32", at::kInt},
                                                {"I16", at::kShort},
                                                {"I8", at::kChar},
                                                {"U8", at::kByte},
                                                {"BOOL", at::kBool}}};

[[noreturn]] void refuse(const fs::path& path, std::string_view problem) {
  throw InputError("{}: {}; download or copy the file again", path.string(), problem);
}

// Where the header puts a tensor.
struct StoredTensor {
  at::ScalarType type;
  std::vector<int64_t> shape;
  std::string_view bytes;
};

// Nothing unless it is a list of whole numbers that are not negative.
std::optional<std::vector<int64_t>> sizes_in(const Json& list) {
  const auto is_size = [](const Json& size) {
    return size.is_number_unsigned() && std::in_range<int64_t>(size.get<uint64_t>());
  };
  if (!list.is_array() || !std::ranges::all_of(list, is_size)) return std::nullopt;
  return list.get<std::vector<int64_t>>();
}

// Nothing if they overflow. So may the strides of a tensor that is empty.
std::optional<int64_t> bytes_of(const std::vector<int64_t>& shape, at::ScalarType type) {
  auto bytes = static_cast<int64_t>(c10::elementSize(type));
  for (const int64_t size : shape) {
    if (size > 0 && __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : bytes;
}

StoredTensor find_stored(const fs::path& path, std::string_view data, const std::string& name,
                         const Json& entry) {
  const std::string type_name = entry.at("dtype");
  const auto* stored = std::ranges::find(kTypes, type_name, &StoredType::name);
  if (stored == kTypes.end()) {
    throw InputError("{}: {:.200} is stored as {:.40}; use weights in F32, BF16 or F16",
                     path.string(), name, type_name);
  }
  const auto shape = sizes_in(entry.at("shape"));
  const auto offsets = sizes_in(entry.at("data_offsets"));
  if (!shape || !offsets || offsets->size() != 2 ||
      bytes_of(*shape, stored->type) != offsets->back() - offsets->front()) {
    refuse(path, fmt::format("the shape of {:.200} does not fit its bytes", name));
  }
  if (shape->size() > kMostDimensions) {
    refuse(path, fmt::format("{:.200} has more than {} dimensions", name, kMostDimensions));
  }
  if (offsets->back() > std::ssize(data)) {
    refuse(path, fmt::format("truncated before the end of {:.200}", name));
  }
  return {stored->type, *shape, data.substr(offsets->front(), offsets->back() - offsets->front())};
}

Json parse_header(const fs::path& path, std::string_view text) {
  try {
    return parse_json(text, "");
  } catch (const InputError&) {
    refuse(path, kDamagedHeader);
  }
}

Tensor view_of(const model::Mapping& file, const StoredTensor& stored) {
  char* start = const_cast<char*>(stored.bytes.data());
  if (std::bit_cast<uintptr_t>(start) % c10::elementSize(stored.type) == 0) {
    return at::for_blob(start, stored.shape)
        .context(new model::Mapping(file), model::release_mapping)
        .options(stored.type)
        .make_tensor();
  }
  Tensor aligned = at::empty(stored.shape, stored.type);
  std::ranges::copy(stored.bytes, static_cast<char*>(aligned.data_ptr()));
  return aligned;
}

}  // namespace

NamedTensors read_safetensors(const fs::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  std::string_view bytes = file->bytes();
  if (bytes.starts_with("version https://git-lfs")) {
    throw InputError("{}: a Git LFS pointer, not the weights; run `git lfs pull`", path.string());
  }
  uint64_t header_size = 0;
  if (bytes.size() < sizeof header_size) refuse(path, "truncated before its header");
  std::memcpy(&header_size, bytes.data(), sizeof header_size);
  bytes.remove_prefix(sizeof header_size);
  if (header_size > kLongestHeader) refuse(path, "not a safetensors file");
  if (header_size > bytes.size()) refuse(path, "truncated inside its header");

  const Json header = parse_header(path, bytes.substr(0, header_size));
  bytes.remove_prefix(header_size);
  size_t unclaimed = bytes.size();
  NamedTensors tensors;
  try {
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name == "__metadata__") continue;
      const StoredTensor stored = find_stored(path, bytes, name, entry);
      // A small file could otherwise ask for any amount of memory.
      if (stored.bytes.size() > unclaimed) refuse(path, "its tensors overlap");
      unclaimed -= stored.bytes.size();
      tensors[name] = view_of(file, stored);
    }
  } catch (const Json::exception&) {
    refuse(path, kDamagedHeader);
  }
  return tensors;
}

std::string write_safetensors(const fs::path& path, const NamedTensors& tensors,
                              std::optional<at::ScalarType> stored_as) {
  model::LazyTensors lazy;
  for (const auto& [name, tensor] : tensors) lazy[name] = model::LazyTensor::of(tensor);
  return write_lazily(path, lazy, stored_as);
}

std::string write_lazily(const fs::path& path, const model::LazyTensors& tensors,
                         std::optional<at::ScalarType> stored_as) {
  const auto type_of = [&](const model::LazyTensor& tensor) {
    return stored_as.value_or(tensor.type);
  };
  // The widest types go first, which leaves every tensor aligned.
  std::vector<std::pair<std::string, model::LazyTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [&](const auto& entry) {
    return c10::elementSize(type_of(entry.second));
  });

  nlohmann::json header = {{"__metadata__", {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const auto* stored = std::ranges::find(kTypes, type_of(tensor), &StoredType::type);
    require(stored != kTypes.end(), "{} has a type that safetensors cannot hold", name);
    const uint64_t end =
        offset + c10::multiply_integers(tensor.shape) * c10::elementSize(stored->type);
    header[name] = {
        {"dtype", stored->name}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const auto text_size = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});

  File file(path);
  Hasher checksum;
  const auto write = [&](std::string_view bytes) {
    file.write(bytes);
    checksum.add(bytes);
  };
  write({text_size.data(), text_size.size()});
  write(text);
  for (const auto& [name, tensor] : ordered) {
    const Tensor value = tensor.make();
    const Tensor stored = value.detach().to(at::kCPU, type_of(tensor)).contiguous();
    write({static_cast<const char*>(stored.const_data_ptr()), stored.nbytes()});
    model::evict(value);
  }
  return checksum.hex();
}

}  // namespace hone::formats
