#include "hone/hub/dataset_splits.h"

#include <fmt/ranges.h>
#include <fnmatch.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "hone/base/error.h"
#include "hone/hub/selection.h"

namespace hone::hub {

namespace {

using Splits = std::map<std::string, FileNames>;

bool has_word(const std::string& text, const char* word) {
  const std::string pattern = fmt::format("*[-._ 0-9/]{}[-._ 0-9/]*", word);
  return fnmatch(pattern.c_str(), ("/" + text + "/").c_str(), 0) == 0;
}

Splits splits_by_words(const FileNames& files, std::string (*part_of)(const fs::path&)) {
  static const std::multimap<std::string, const char*> words = {
      {"train", "train"},      {"train", "training"}, {"validation", "validation"},
      {"validation", "valid"}, {"validation", "dev"}, {"validation", "val"},
      {"test", "test"},        {"test", "testing"},   {"test", "eval"},
      {"test", "evaluation"}};
  Splits splits;
  for (const std::string& file : files) {
    for (const auto& [split, word] : words) {
      if (has_word(part_of(file), word)) splits[split].insert(file);
    }
  }
  return splits;
}

// `files` are relative to the subset's folder.
Splits guess_splits(const FileNames& files) {
  Splits splits;
  for (const std::string& file : files) {
    if (!matches_glob("data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*", file))
      continue;
    splits[file.substr(5, file.rfind("-of-") - 11)].insert(file);
  }
  if (splits.empty()) {
    splits =
        splits_by_words(files, [](const fs::path& file) { return file.parent_path().string(); });
  }
  if (splits.empty()) {
    splits = splits_by_words(files, [](const fs::path& file) { return file.filename().string(); });
  }
  return splits.empty() ? Splits{{"train", files}} : splits;
}

std::vector<YAML::Node> items_of(const YAML::Node& one_or_list) {
  if (!one_or_list.IsSequence()) return {one_or_list};
  return {one_or_list.begin(), one_or_list.end()};
}

Splits stated_splits(const YAML::Node& data_files, const FileNames& files) {
  Splits splits;
  for (const YAML::Node& entry : items_of(data_files)) {
    FileNames& split = splits[entry.IsMap() ? entry["split"].as<std::string>() : "train"];
    for (const YAML::Node& item : items_of(entry.IsMap() ? entry["path"] : entry)) {
      const std::string pattern = fs::path(item.as<std::string>()).lexically_normal();
      std::ranges::copy_if(files, std::inserter(split, split.end()),
                           [&](const std::string& file) { return matches_glob(pattern, file); });
    }
  }
  return splits;
}

YAML::Node configs_of(std::string_view card) {
  constexpr size_t kLongestHeader = size_t{8} << 20;
  const size_t end = card.find("\n---");
  if (!card.starts_with("---") || end > kLongestHeader) return {};
  const YAML::Node header = YAML::Load(std::string(card.substr(3, end - 3)));
  return header.IsMap() && header["configs"] ? header["configs"] : YAML::Node();
}

YAML::Node choose_config(const std::string& label, const YAML::Node& configs,
                         const std::string& subset) {
  std::vector<std::string> names;
  for (const YAML::Node& config : configs) {
    const std::string& name = names.emplace_back(config["config_name"].as<std::string>());
    const bool is_default =
        configs.size() == 1 || name == "default" || config["default"].as<bool>(false);
    if (subset.empty() ? is_default : name == subset) return config;
  }
  throw InputError("{}: {}; give ?subset= one of {:.400}", label,
                   subset.empty() ? "the data set has several subsets" : "no such subset",
                   fmt::format("{}", fmt::join(names, ", ")));
}

}  // namespace

FileNames files_of_split(const std::string& label, const FileNames& files, std::string_view card,
                         const std::string& subset, const std::string& split) {
  fs::path folder = subset == "default" ? "" : subset;
  YAML::Node data_files;
  FileNames inside;
  Splits splits;
  try {
    if (const YAML::Node configs = configs_of(card); configs.size() > 0) {
      const YAML::Node config = choose_config(label, configs, subset);
      folder = config["data_dir"].as<std::string>("");
      if (config["data_files"]) data_files = config["data_files"];
    }
    const std::string prefix = (folder / "").string();
    for (const std::string& file : files) {
      if (file.starts_with(prefix)) inside.insert(file.substr(prefix.size()));
    }
    splits = data_files.IsNull() ? guess_splits(inside) : stated_splits(data_files, inside);
  } catch (const YAML::Exception& error) {
    throw InputError("{}: cannot read the `configs` of its README.md ({}); name the files instead",
                     label, error.msg);
  }
  if (inside.empty()) return {};

  const auto found = splits.find(split.empty() ? "train" : split);
  if (found == splits.end()) {
    throw InputError("{}: no split `{}`; give ?split= one of {}", label,
                     split.empty() ? "train" : split, fmt::join(splits | std::views::keys, ", "));
  }
  FileNames chosen;
  for (const std::string& file : found->second) chosen.insert((folder / "").string() + file);
  return chosen;
}

}  // namespace hone::hub
