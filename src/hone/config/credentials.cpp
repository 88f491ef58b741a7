#include "hone/config/credentials.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "hone/base/json.h"
#include "hone/base/strings.h"
#include "hone/config/data.h"

namespace hone::config {
namespace {

// `name` is that of an argument which has a text.
void refuse_if_secret(std::string_view name, const char* key, const Written& written) {
  constexpr std::array kOfTokenizers = {"bos_token", "eos_token", "pad_token",  "sep_token",
                                        "unk_token", "cls_token", "mask_token", "stop_token"};
  if (std::ranges::count(kOfTokenizers, name) > 0) return;
  if (!names_a_secret(name) && lowercase(name) != "authorization") return;
  written.refuse(key, fmt::format("`{}` would be written to the run's folder in the clear; let "
                                  "your code read it from an environment variable",
                                  name));
}

void refuse_within(const Json& value, const char* key, const Written& written) {
  if (!value.is_structured()) return;
  for (const auto& [name, part] : value.items()) {
    if (part.is_string() && !part.get_ref<const std::string&>().empty())
      refuse_if_secret(name, key, written);
    refuse_within(part, key, written);
  }
}

// `value` runs to the end of a call, and so ends in `)`.
bool starts_with_text(std::string_view value) {
  value.remove_prefix(value.find_first_not_of(" \t\r\n(rRuUbB"));
  if (value[0] != '\'' && value[0] != '"') return false;
  if (value[1] != value[0]) return true;
  // Two quotes may also begin three, or be joined to a further text.
  const char next = value[value.find_first_not_of(" \t\r\n", 2)];
  return std::string_view(",)}").find(next) == std::string::npos;
}

}  // namespace

bool names_a_secret(std::string_view name) {
  constexpr std::array kEndings = {"_token",   "_secret",     "_password",    "_passwd",
                                   "_api_key", "_access_key", "_private_key", "_secret_key",
                                   "_apikey",  "_kaggle_key"};
  const std::string word = "_" + lowercase(name);
  return std::ranges::any_of(kEndings, [&](const char* ending) { return word.ends_with(ending); });
}

void refuse_login_in(const std::string& url, const Written& written) {
  if (url.find('@') >= url.find('/', url.find("//") + 2)) return;
  written.refuse(
      "name", "the URL holds a login; put a token in a variable and name that in token_variable");
}

void refuse_credentials(const RawJson& arguments, const char* key, const Written& written) {
  refuse_within(Json::parse(arguments.text), key, written);
}

void refuse_credentials_in_call(std::string_view path, const char* key, const Written& written) {
  if (Source::colon_of_call(path) == std::string::npos) return;
  std::string_view rest = path.substr(path.find('('));
  for (size_t sign = 0; (sign = rest.find_first_of("=:")) != std::string::npos;) {
    std::string_view name = rest.substr(0, sign);
    name = name.substr(0, name.find_last_not_of(" \t\r\n'\"") + 1);
    name.remove_prefix(name.find_last_of(" \t\r\n'\"({,") + 1);
    rest.remove_prefix(sign + 1);
    if (starts_with_text(rest)) refuse_if_secret(name, key, written);
  }
}

}  // namespace hone::config
