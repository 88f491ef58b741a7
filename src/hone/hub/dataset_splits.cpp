#include "hone/hub/dataset_splits.h"

#include <fmt/ranges.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <ranges>
#include <span>
#include <tuple>

#include "hone/base/error.h"
#include "hone/base/extensions.h"
#include "hone/base/log.h"
#include "hone/base/split_names.h"
#include "hone/base/strings.h"
#include "hone/hub/selection.h"

namespace hone::hub {

namespace {

using Splits = std::map<std::string, FileNames>;

constexpr size_t kMostNamesShown = 5;

Splits splits_by_words(const FileNames& files, std::string (*part_of)(const fs::path&)) {
  Splits splits;
  for (const std::string& file : files) {
    for (const std::string_view split : splits_named_in(part_of(file))) {
      splits[std::string(split)].insert(file);
    }
  }
  return splits;
}

// The extensions that one loader of `datasets` reads count as one format.
std::string family_of(const std::string& extension) {
  static const std::map<std::string, std::string> families = {{".json", ".jsonl"},
                                                              {".ndjson", ".jsonl"},
                                                              {".tsv", ".csv"},
                                                              {".feather", ".arrow"},
                                                              {".text", ".txt"},
                                                              {".md", ".txt"},
                                                              {".raw", ".txt"},
                                                              {".hdf5", ".h5"},
                                                              {".xlsm", ".xlsx"},
                                                              {".tfrecords", ".tfrecord"},
                                                              {".arrayrecord", ".array_record"}};
  const auto found = families.find(extension);
  return found == families.end() ? extension : found->second;
}

// A folder often holds the same rows twice, or notes beside them. As in `datasets`, the commonest
// extension decides, and this order breaks a tie. Markdown counts only if there is nothing else.
FileNames of_commonest_format(FileNames files) {
  constexpr auto kFavourites = std::to_array<std::string_view>(
      {".parquet", ".arrow", ".tfrecord", ".array_record", ".jsonl", ".json", ".csv", ".tsv",
       ".ndjson", ".xlsx", ".h5", ".bin", ".npy"});
  std::map<std::string, int64_t> counts;
  for (const std::string& file : files) ++counts[format_extension(file)];
  if (counts.size() < 2) return files;
  const auto best = std::ranges::max_element(counts, {}, [&](const auto& entry) {
    const auto rank = kFavourites.end() - std::ranges::find(kFavourites, entry.first);
    return std::tuple(entry.first != ".md", entry.second, rank);
  });
  std::erase_if(files, [&](const std::string& file) {
    return family_of(format_extension(file)) != family_of(best->first);
  });
  return files;
}

// One chapter called "dev-notes.md" would turn a library of documents into a split of one file.
void check_no_documents_are_lost(const std::string& label, FileNames files, const Splits& splits) {
  FileNames named;
  for (const auto& [name, split] : splits) named.insert(split.begin(), split.end());
  const auto is_text = [](const std::string& file) {
    return family_of(format_extension(file)) == ".txt";
  };
  std::erase_if(files, [&](const auto& file) { return named.contains(file) || !is_text(file); });
  if (files.size() <= named.size() || !std::ranges::all_of(named, is_text)) return;
  throw InputError(
      "{}: `{}` is named like a split, but most documents, such as `{}`, are not; to read them "
      "all, end the path with /**, or else name the files",
      label, *named.begin(), *files.begin());
}

std::string some_names(const FileNames& files) {
  const std::vector<std::string> names(files.begin(), files.end());
  const size_t shown = std::min(names.size(), kMostNamesShown);
  return fmt::format("{}{}", fmt::join(std::span(names).first(shown), ", "),
                     names.size() > shown ? fmt::format(" and {} more", names.size() - shown) : "");
}

// A command looks for the same files several times.
void log_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> logged;
  const std::scoped_lock lock(mutex);
  if (logged.insert(message).second) log::info("{}", message);
}

Splits::const_iterator choose_split(const std::string& label, const Splits& splits,
                                    const SplitRequest& request) {
  std::vector<std::string_view> wanted = {kTrainSplit};
  if (request.held_out) wanted = {kValidationSplit, "valid", "val", "dev", kTestSplit, "eval"};
  if (!request.split.empty()) wanted = {request.split};
  for (const std::string_view name : wanted) {
    if (const auto found = splits.find(std::string(name)); found != splits.end()) return found;
  }
  if (request.held_out && request.split.empty() && splits.size() == 1) return splits.begin();
  throw InputError("{}: no split `{}`; give ?split= one of {}", label, wanted[0],
                   fmt::join(splits | std::views::keys, ", "));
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

std::string prefix_of(const fs::path& folder) {
  const std::string prefix = (folder / "").lexically_normal();
  return prefix == "." ? "" : prefix;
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

void take_split_options(std::string& source, SplitRequest& request) {
  // A question mark without a key after it belongs to a glob.
  const size_t mark = source.rfind('?');
  if (mark == std::string::npos || source.find('=', mark) == std::string::npos) return;
  for (const auto part : std::views::split(std::string_view(source).substr(mark + 1), '&')) {
    const std::string option(part.begin(), part.end());
    const std::string key = option.substr(0, option.find('='));
    if ((key != "subset" && key != "split") || key.size() + 1 >= option.size()) {
      throw InputError("{}: `{}` is not an option; use subset=NAME and split=NAME", source, option);
    }
    (key == "subset" ? request.subset : request.split) = option.substr(key.size() + 1);
  }
  source.erase(mark);
}

FileNames files_of_split(const std::string& label, const FileNames& files, std::string_view card,
                         const SplitRequest& request) {
  const std::string& subset = request.subset;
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
    const std::string prefix = prefix_of(folder);
    for (const std::string& file : files) {
      if (file.starts_with(prefix)) inside.insert(file.substr(prefix.size()));
    }
    splits = data_files.IsNull() ? guess_splits(inside) : stated_splits(data_files, inside);
  } catch (const YAML::Exception& error) {
    throw InputError("{}: cannot read the `configs` of its README.md ({}); name the files instead",
                     label, error.msg);
  }
  if (inside.empty()) return {};
  if (data_files.IsNull()) check_no_documents_are_lost(label, inside, splits);

  const auto& [split, members] = *choose_split(label, splits, request);
  FileNames chosen;
  for (const auto& file : of_commonest_format(members)) chosen.insert(prefix_of(folder) + file);
  FileNames others = files;
  std::erase_if(others, [&](const std::string& file) { return chosen.contains(file); });
  if (!chosen.empty() && !others.empty()) {
    log_once(fmt::format("{}: the {} split is {}; not read: {}", label, split, some_names(chosen),
                         some_names(others)));
  }
  return chosen;
}

}  // namespace hone::hub
