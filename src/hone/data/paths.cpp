#include "hone/data/paths.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/data.h"
#include "hone/data/digest.h"
#include "hone/data/python_rows.h"
#include "hone/data/readers/reader.h"
#include "hone/hub/dataset_splits.h"
#include "hone/hub/hub.h"
#include "hone/hub/source.h"
#include "hone/hub/stores/store.h"

namespace hone::data {
namespace {

using Paths = std::vector<fs::path>;

constexpr const char* kCard = "README.md";

bool is_pattern(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

// Excel keeps ~$a.xlsx beside a file that is open.
bool is_hidden(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name.starts_with("~$");
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_of_tfds(const fs::path& path) {
  return path.filename() == "dataset_info.json" || path.filename() == "features.json";
}

// What `datasets`, TFDS and the Cerebras tools leave beside the data.
bool describes_data(const fs::path& path) {
  constexpr std::array kNames = {"dataset_infos.json", "dataset_dict.json", "state.json",
                                 "config.json", "data_params.json"};
  const std::string stem = lowercase(path.stem().string());
  return stem == "readme" || stem == "license" || is_of_tfds(path) ||
         std::ranges::count(kNames, path.filename().string()) > 0;
}

// Empty for what is no folder. The empty path is the current folder.
Paths entries(const fs::path& folder) {
  const fs::path place = folder.empty() ? "." : folder;
  if (!is_folder(place)) return {};
  std::error_code error;
  Paths found;
  for (const auto& entry : fs::directory_iterator(place, error)) {
    found.push_back(folder / entry.path().filename());
  }
  if (error) throw InputError("{}: cannot list: {}", place.string(), error.message());
  return found;
}

// Links to folders are not followed, since they can form a loop.
void add_tree(const fs::path& folder, Paths& tree) {
  tree.push_back(folder);
  for (const fs::path& entry : entries(folder)) {
    if (entry.filename().string().starts_with("__")) continue;  // As __MACOSX and __pycache__.
    if (!is_hidden(entry) && !fs::is_symlink(entry) && is_folder(entry)) add_tree(entry, tree);
  }
}

// As the shell does, with ** for any depth of folders.
Paths match(const fs::path& pattern) {
  Paths matches = {""};
  for (const fs::path& part : pattern) {
    Paths deeper;
    for (const fs::path& parent : matches) {
      if (part == "**") {
        add_tree(parent, deeper);
      } else if (is_present(parent / part)) {
        deeper.push_back(parent / part);
      } else if (is_pattern(part)) {
        std::ranges::copy_if(entries(parent), std::back_inserter(deeper), [&](const auto& entry) {
          return fnmatch(part.c_str(), entry.filename().c_str(), FNM_PERIOD) == 0;
        });
      }
    }
    matches = std::move(deeper);
  }
  return matches;
}

bool has_data_name(const fs::path& path) {
  return !is_hidden(path) && is_data_file(path) && !describes_data(path);
}

void add_data_files(const fs::path& root, Paths& files) {
  Paths tree;
  add_tree(root, tree);
  for (const fs::path& folder : tree) {
    std::ranges::copy_if(entries(folder), std::back_inserter(files), [](const fs::path& entry) {
      return has_data_name(entry) && !is_folder(entry);
    });
  }
}

[[noreturn]] void refuse_missing(const fs::path& path) {
  std::vector<std::string> neighbours = {config::Data::kSynthetic};
  for (const fs::path& entry : entries(path.parent_path())) neighbours.push_back(entry.string());
  if (const auto near = nearest(path.string(), neighbours)) {
    throw InputError("{}: no such file; did you mean {}?", path.string(), *near);
  }
  throw InputError("{}: no such file; check the path{}", path.string(),
                   path.is_relative() ? ", which starts from the current folder" : "");
}

// `files` are all in `folder`, and one of them may be its card.
Paths split_of_folder(const std::string& source, const fs::path& folder, const Paths& files,
                      const hub::SplitRequest& request,
                      const std::function<fs::path(const fs::path&)>& fetch = std::identity()) {
  std::set<std::string> names;
  std::string card;
  for (const fs::path& file : files) {
    const fs::path name = file.lexically_relative(folder);
    if (name == kCard) card = read_file(fetch(file));
    if (has_data_name(name)) names.insert(name);
  }
  Paths chosen;
  for (const auto& name : hub::files_of_split(source, names, card, request)) {
    chosen.push_back(folder / name);
  }
  if (chosen.empty()) {
    throw InputError(
        "{}: the folder holds no data file{}, such as .jsonl, .csv, .parquet or .txt; add one",
        source, names.empty() ? "" : " of that subset and split");
  }
  std::ranges::sort(chosen);
  return chosen;
}

void refuse_split_of_files(const std::string& source, const hub::SplitRequest& request) {
  if (request.is_stated()) throw InputError("{}: name files or a split, but not both", source);
}

fs::path common_folder(const Paths& files) {
  fs::path folder = files.front().parent_path();
  for (const fs::path& file : files) {
    while (*file.lexically_relative(folder).begin() == "..") folder = folder.parent_path();
  }
  return folder;
}

std::vector<hub::DataFile> list_in_store(const std::string& source, hub::SplitRequest request) {
  std::string address = source;
  // Any other address is refused below, without its query, which may hold a token.
  if (hub::is_store_address(address)) hub::take_split_options(address, request);
  std::vector<hub::DataFile> files = hub::list_data(address, [&](const fs::path& name) {
    return has_data_name(name) || (name.filename() == kCard && !is_pattern(address));
  });
  const bool is_file = files.size() == 1 && files[0].name == fs::path(address).filename();
  if (is_file || is_pattern(address)) {
    refuse_split_of_files(source, request);
    if (!is_file)
      std::erase_if(files, [](const hub::DataFile& file) { return is_of_tfds(file.name); });
    if (files.empty()) throw InputError("{}: no file matches; check the pattern", source);
    return files;
  }
  std::map<fs::path, hub::DataFile> by_name;
  Paths names;
  for (hub::DataFile& file : files) by_name[names.emplace_back("/" + file.name)] = std::move(file);
  files.clear();
  const auto fetch = [&](const fs::path& name) { return by_name.at(name).fetch(); };
  for (const fs::path& name : split_of_folder(source, common_folder(names), names, request, fetch))
    files.push_back(by_name.at(name));
  return files;
}

Paths find_on_disk(const std::string& source, hub::SplitRequest request) {
  std::string place = source;
  if (!is_present(place)) hub::take_split_options(place, request);
  const bool literal = is_present(place);
  if (!literal && !is_pattern(place)) refuse_missing(place);
  Paths files;
  if (is_folder(place)) {
    const fs::path card = fs::path(place) / kCard;
    if (is_present(card) && !is_folder(card)) files.push_back(card);
    add_data_files(place, files);
    return split_of_folder(source, place, files, request);
  }
  refuse_split_of_files(source, request);
  for (const fs::path& path : literal ? Paths{place} : match(place)) {
    if (path.empty() || is_folder(path)) {
      add_data_files(path, files);
    } else if (literal || !is_of_tfds(path)) {
      files.push_back(path);
    }
  }
  if (files.empty()) throw InputError("{}: no file matches; check the pattern", source);
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

// To hash all of it would take as long as to read it.
hub::DataFile describe_local(const fs::path& path) {
  constexpr size_t kSampledBytes = size_t{1} << 16;
  const MappedFile content(path);
  const std::string_view bytes = content.bytes();
  const size_t count = std::min(bytes.size(), kSampledBytes);
  return {path.filename(), path, std::ssize(bytes),
          Digest().add(bytes.substr(0, count), bytes.substr(bytes.size() - count)).hex(),
          [path] { return path; }};
}

}  // namespace

std::vector<hub::DataFile> list_files(const std::string& source, Purpose purpose) {
  const hub::SplitRequest request{.held_out = purpose == Purpose::kEvaluation};
  if (source.starts_with("hf://")) return hub::list_data(source, has_data_name, request.held_out);
  if (hub::is_address(source)) return list_in_store(source, request);
  std::vector<hub::DataFile> files;
  std::ranges::transform(find_on_disk(source, request), std::back_inserter(files), describe_local);
  return files;
}

std::vector<fs::path> find_files(const std::string& source, Purpose purpose) {
  if (config::Source::colon_of_call(source) != std::string::npos &&
      !fs::exists(source.substr(0, NAME_MAX)))
    return {rows_of_call(source)};
  if (!hub::is_address(source))
    return find_on_disk(source, {.held_out = purpose == Purpose::kEvaluation});
  Paths files;
  for (const hub::DataFile& file : list_files(source, purpose)) files.push_back(file.fetch());
  return files;
}

bool is_text_file(const fs::path& file) {
  const std::string format = format_extension(file);
  return format == ".txt" || format == ".text" || format == ".md" || format == ".raw";
}

}  // namespace hone::data
