#include "hone/hub/source.h"

#include <algorithm>
#include <cctype>

#include "hone/base/error.h"
#include "hone/base/files.h"

namespace hone::hub {
namespace {

constexpr size_t kLongestName = 96;

// The hub's rule for an owner or a model. Two hyphens stand for the slash in the cache.
bool is_hub_name(std::string_view name) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
  return !name.empty() && name.size() <= kLongestName && is_word(name.front()) &&
         is_word(name.back()) && name.find("--") == std::string_view::npos &&
         name.find("..") == std::string_view::npos &&
         std::ranges::all_of(name, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

void refuse_address(const std::string& source) {
  if (!is_address(source)) return;
  // The rest of an address may hold a password.
  throw InputError(
      "{}://...: an address starts with hf://, gs://, s3:// or kaggle://; from a model's web "
      "address, keep only `owner/name`",
      source.substr(0, source.find(':')));
}

}  // namespace

bool is_address(std::string_view source) {
  const size_t end = source.find("://");
  return end != std::string_view::npos && end > 0 &&
         std::ranges::all_of(source.substr(0, end),
                             [](unsigned char c) { return std::isalnum(c); });
}

ModelId parse_model_id(std::string source) {
  if (source.starts_with("hf://")) source.erase(0, 5);
  refuse_address(source);
  std::error_code ignored;
  if (fs::exists(source, ignored)) {
    throw InputError("{}: this is a file; name the folder that holds config.json", source);
  }
  const size_t at = source.find('@');
  ModelId id{source.substr(0, at), at == std::string::npos ? "main" : source.substr(at + 1)};
  const size_t slash = id.name.find('/');
  if (!is_hub_name(id.name.substr(0, slash)) ||
      (slash != std::string::npos && !is_hub_name(id.name.substr(slash + 1)))) {
    throw InputError("{}: no such folder, and not a hub id like `owner/name`; check the path",
                     source);
  }
  if (!is_safe_path(id.revision)) {
    throw InputError("{}: not a valid revision; follow the @ with a branch, tag or commit", source);
  }
  return id;
}

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool is_safe_path(std::string_view name) {
  constexpr size_t kLongestPath = 200;
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == '\\'; };
  const std::string framed = fmt::format("/{}/", name);
  return name.size() <= kLongestPath && std::ranges::none_of(name, is_odd) &&
         framed.find("//") == std::string::npos && framed.find("/./") == std::string::npos &&
         framed.find("/../") == std::string::npos;
}

}  // namespace hone::hub
