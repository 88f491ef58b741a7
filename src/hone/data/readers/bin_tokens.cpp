#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "hone/base/strings.h"
#include "hone/data/readers/byte_stream.h"
#include "hone/data/readers/formats.h"
#include "hone/data/readers/mapped_tokens.h"

namespace hone::data {
namespace {

// llm.c starts a file with 256 int32: a magic number, a version and the number of tokens.
constexpr size_t kLlmcHeaderBytes = 1024;

struct LlmcKind {
  int32_t magic;
  int32_t version;
  int item_bytes;
};
constexpr std::array<LlmcKind, 2> kLlmcKinds = {{{20240520, 1, 2}, {20240801, 7, 4}}};

std::optional<ArrayLayout> read_llmc_header(const fs::path& path, std::string_view head) {
  std::array<int32_t, 3> fields{};
  if (head.size() < sizeof(fields)) return std::nullopt;
  std::memcpy(fields.data(), head.data(), sizeof(fields));
  const auto [magic, version, count] = fields;
  const auto* kind = std::ranges::find(kLlmcKinds, magic, &LlmcKind::magic);
  if (kind == kLlmcKinds.end()) return std::nullopt;
  if (version != kind->version || count < 0) {
    throw InputError(
        "{}: the llm.c header states version {} and {} tokens, where version {} is "
        "known; write the file again",
        path.string(), version, count, kind->version);
  }
  return ArrayLayout{.offset = kLlmcHeaderBytes, .item_bytes = kind->item_bytes, .size = count};
}

std::optional<int> stated_item_bytes(const fs::path& path) {
  const std::string type = lowercase(path.stem().extension().string());
  if (type == ".u16" || type == ".uint16") return 2;
  if (type == ".u32" || type == ".uint32") return 4;
  return std::nullopt;
}

// Ids of 32 bits, read as 16, pass any vocabulary check. They show in their high halves: every
// second number is tiny, as no vocabulary has a million entries, while the others are not.
bool looks_wider_than_16_bits(std::string_view head) {
  constexpr uint16_t kTiny = 16;
  constexpr size_t kFewest = 8;
  std::vector<uint16_t> halves(head.size() / 4 * 2);
  if (halves.size() < 2 * kFewest) return false;
  std::memcpy(halves.data(), head.data(), halves.size() * 2);
  std::array<uint16_t, 2> highest{};
  for (size_t i = 0; i < halves.size(); ++i) highest[i % 2] = std::max(highest[i % 2], halves[i]);
  return highest[1] < kTiny && (highest[0] >= 4 * kTiny || (highest[0] > 1 && highest[1] == 0));
}

}  // namespace

std::unique_ptr<TokenFile> open_bin(const fs::path& path) {
  const std::string head = read_head(path, size_t{1} << 16);
  if (const auto layout = read_llmc_header(path, head)) return map_tokens(path, *layout);

  const std::optional<int> stated = stated_item_bytes(path);
  if (!stated && looks_wider_than_16_bits(head)) {
    throw InputError(
        "{0}: a .bin file holds uint16 ids, but these look wider; state the type by "
        "naming it {1}.u32.bin or {1}.u16.bin, or save it as .npy",
        path.string(), path.stem().string());
  }
  const int item_bytes = stated.value_or(2);
  const auto bytes = static_cast<int64_t>(fs::file_size(path));
  if (bytes % item_bytes != 0) {
    throw InputError("{}: token {}: the file ends inside this uint{}; copy or write it again",
                     path.string(), bytes / item_bytes + 1, 8 * item_bytes);
  }
  return map_tokens(path, {.item_bytes = item_bytes, .size = bytes / item_bytes});
}

}  // namespace hone::data
