#include "hone/config/variables.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"

namespace hone::config {
namespace {

constexpr std::string_view kPrefix = "HONE_";
constexpr std::array kNotKeys = {"HONE_CACHE",  "HONE_ISA",        "HONE_PJRT_PLUGIN",
                                 "HONE_PYTHON", "HONE_RUN_SECRET", "HONE_STABLEHLO_DIR"};

// A service named hone-train gives every pod HONE_TRAIN_PORT, HONE_TRAIN_SERVICE_HOST and more.
bool is_kubernetes_link(const std::string& name) {
  return name.ends_with("_PORT") || name.ends_with("_SERVICE_HOST") ||
         name.find("_PORT_") != std::string::npos;
}

std::string variable_for(std::string_view path) {
  std::string name(kPrefix);
  for (const unsigned char c : path) name += c == '.' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

// What is left of `word` after `path`, whose dots may be one underscore or two.
std::optional<std::string_view> after(std::string_view word, std::string_view path) {
  for (const char c : path) {
    if (!word.starts_with(c == '.' ? '_' : c)) return std::nullopt;
    word.remove_prefix(c == '.' && word.starts_with("__") ? 2 : 1);
  }
  return word;
}

std::optional<std::string> key_for(const std::string& word, std::span<const Key> keys) {
  for (const Key& key : keys) {
    if (after(word, key.path) == "") return key.path;
  }
  for (const Key& key : keys) {
    const std::string_view rest = after(word, key.path).value_or("");
    const Kind kind = inner_kind(*key.field.slot.type);
    // A set's name needs two underscores, or a misspelt DATA_EVAL_FRACTION would be one.
    const size_t gap = std::min(rest.find_first_not_of('_'), rest.size());
    if ((kind == Kind::kJson && gap == 1) ||
        ((kind == Kind::kJson || kind == Kind::kNamed) && gap == 2)) {
      std::string path = key.path;
      for (const std::string& part : split(rest.substr(gap), "__")) path += "." + part;
      return path;
    }
  }
  return std::nullopt;
}

void refuse_or_warn(const std::string& name, const std::string& word, std::span<const Key> keys) {
  Names variables(kNotKeys.begin(), kNotKeys.end());
  for (std::string& variable : variables) variable.erase(0, kPrefix.size());
  std::optional<std::string> meant;
  bool in_section = false;
  for (const Key& key : keys) {
    if (key.path.find('[') != std::string::npos) continue;
    variables.push_back(variable_for(key.path).substr(kPrefix.size()));
    in_section |= key.field.slot.type->kind == Kind::kStruct && word.starts_with(key.path + "_");
    const std::string parent = key.path.substr(0, key.path.size() - key.field.name.size());
    const std::string leaf(after(word, parent).value_or(word));
    if (!meant && (leaf == key.field.name || std::ranges::count(key.field.other_names, leaf) > 0)) {
      meant = variables.back();
    }
  }
  if (!meant) meant = nearest(word, variables);
  if (is_kubernetes_link(name) || (!meant && !in_section)) {
    log::warn("{} is not a config key and is ignored", name);
    return;
  }
  throw InputError(
      "{}: the variable matches no config key; {}", name,
      meant ? fmt::format("did you mean {}{}?", kPrefix, *meant) : "see `hone schema --markdown`");
}

}  // namespace

std::vector<Setting> settings_from_environment(std::span<const Key> keys) {
  std::vector<Setting> settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with(kPrefix)) continue;
    const std::string name(text.substr(0, text.find('=')));
    const auto value = environment(name.c_str());
    if (!value || std::ranges::count(kNotKeys, name) > 0) continue;
    const std::string word = lowercase(name.substr(kPrefix.size()));
    if (const auto key = key_for(word, keys)) {
      settings.push_back({*key, *value, name});
    } else {
      refuse_or_warn(name, word, keys);
    }
  }
  std::ranges::sort(settings, {}, &Setting::key);
  const auto twice = std::ranges::adjacent_find(settings, {}, &Setting::key);
  if (twice != settings.end()) {
    throw InputError("{} and {} both set {}; unset one", twice->origin, (twice + 1)->origin,
                     twice->key);
  }
  return settings;
}

}  // namespace hone::config
