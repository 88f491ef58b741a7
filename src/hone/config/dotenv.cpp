#include "hone/config/dotenv.h"

#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/base/urls.h"
#include "hone/config/dotenv_file.h"
#include "hone/config/dotenv_rules.h"

namespace hone::config {
namespace {

// Every variable of the file is kept in the environment under this prefix, where no other program
// looks, since each command's module has its own copy of this code.
constexpr std::string_view kHeldPrefix = "_HONE_DOTENV_";

std::string held_name(const std::string& name) { return std::string(kHeldPrefix) + name; }

bool is_in_environment(const std::string& name) { return std::getenv(name.c_str()) != nullptr; }

std::map<std::string, std::string> held_variables() {
  std::map<std::string, std::string> held;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view text = *entry;
    if (!text.starts_with(kHeldPrefix)) continue;
    text.remove_prefix(kHeldPrefix.size());
    held.emplace(text.substr(0, text.find('=')), text.substr(text.find('=') + 1));
  }
  return held;
}

struct DotenvEntry {
  std::string name;
  DotenvValue value;
  DotenvRole role;

  bool is_server() const {
    return role == DotenvRole::kServer || receives_runs() || is_http_url(value.text);
  }
  bool receives_runs() const {
    // AWS's files may name an endpoint too.
    return name.starts_with("AWS_ENDPOINT_URL") || name == "STORAGE_EMULATOR_HOST" ||
           name == "AWS_CONFIG_FILE" || name == "AWS_SHARED_CREDENTIALS_FILE";
  }
  bool may_be_sent() const {
    return (is_server() && role != DotenvRole::kFile) || role == DotenvRole::kText ||
           role == DotenvRole::kConfigText || role == DotenvRole::kCredential;
  }
};

void check_entries(const fs::path& file, const std::vector<DotenvEntry>& entries) {
  const auto server = std::ranges::find_if(entries, &DotenvEntry::is_server);
  const auto bucket = std::ranges::find_if(entries, &DotenvEntry::receives_runs);
  for (const DotenvEntry& entry : entries) {
    if (entry.role == DotenvRole::kRefused) {
      throw InputError(
          "{}: {} is no key that this file may set, as it must not name code or an address; check "
          "the spelling, set it in the config, or export it",
          file.string(), entry.name);
    }
    if (server != entries.end() && entry.value.is_from_elsewhere && entry.may_be_sent()) {
      throw InputError(
          "{}: {} takes a variable of your environment, which could reach the server that {} "
          "names; write the value out, or export {}",
          file.string(), entry.name, server->name, server->name);
    }
    if (bucket != entries.end() && entry.role == DotenvRole::kConfigText) {
      throw InputError(
          "{}: {} could send a file of yours to the server that {} names; set it in the config",
          file.string(), entry.name, bucket->name);
    }
  }
}

bool enters_environment(const DotenvEntry& entry) {
  if (entry.role <= DotenvRole::kCredential) return true;
  const std::optional<std::string> key = key_variable_for(entry.name);
  return key && !is_set_outside_dotenv(*key);
}

bool names_variable(std::string_view code, std::string_view name) {
  const auto is_letter = [&](size_t at) {
    return at < code.size() &&
           (std::isalnum(static_cast<unsigned char>(code[at])) || code[at] == '_');
  };
  for (size_t at = code.find(name); at != std::string_view::npos; at = code.find(name, at + 1)) {
    if ((at == 0 || !is_letter(at - 1)) && !is_letter(at + name.size())) return true;
  }
  return false;
}

}  // namespace

void load_dotenv(const fs::path& path) {
  const std::map<std::string, DotenvValue> values = read_dotenv(path);
  std::vector<DotenvEntry> entries;
  for (const auto& [name, value] : values) {
    if (!is_in_environment(name) && !value.text.empty())
      entries.push_back({name, value, dotenv_role(name, value.text)});
  }
  check_entries(path, entries);

  for (const auto& [name, value] : held_variables()) {
    if (!values.contains(name)) unsetenv(held_name(name).c_str());  // Another folder's.
  }
  for (const auto& [name, value] : values) {
    // A copy of the environment's own value does not make that value the file's.
    const bool is_copy = value.is_from_elsewhere && is_in_environment(name);
    setenv(held_name(name).c_str(), is_copy ? "" : value.text.c_str(), /*replace=*/1);
  }
  for (const DotenvEntry& entry : entries) {
    if (enters_environment(entry)) setenv(entry.name.c_str(), entry.value.text.c_str(), 0);
  }
  // Other programs may keep code in that folder, so it moves hone's cache alone.
  if (only_dotenv_sets("XDG_CACHE_HOME"))
    setenv("HONE_CACHE", (*variable_or_dotenv("XDG_CACHE_HOME") + "/hone").c_str(), 0);
}

std::optional<std::string> variable_or_dotenv(const std::string& name) {
  return environment((is_in_environment(name) ? name : held_name(name)).c_str());
}

bool only_dotenv_sets(const std::string& name) {
  return !is_in_environment(name) && environment(held_name(name).c_str());
}

bool is_set_outside_dotenv(const std::string& name) {
  const std::optional<std::string> value = environment(name.c_str());
  return value && value != environment(held_name(name).c_str());
}

Named<std::string> dotenv_variables_named_in(std::string_view code, std::string_view label) {
  Named<std::string> named;
  Names left_out;
  for (const auto& [name, value] : held_variables()) {
    if (!only_dotenv_sets(name)) continue;
    if (dotenv_role(name, value) == DotenvRole::kUsers && names_variable(code, name)) {
      named.emplace_back(name, value);
    } else {
      left_out.push_back(name);
    }
  }
  if (!left_out.empty()) {
    log::info("{} does not get {} from .env; export those that it needs", label,
              fmt::join(left_out, ", "));
  }
  return named;
}

void refuse_in_dotenv(std::initializer_list<std::string_view> prefixes) {
  for (const auto& [name, value] : held_variables()) {
    for (const std::string_view prefix : prefixes) {
      if (!name.starts_with(prefix) || !only_dotenv_sets(name)) continue;
      throw InputError(".env: {} is not taken from this file; export it, or remove the line", name);
    }
  }
}

}  // namespace hone::config
