#include "hone/data/paths.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/config/data.h"
#include "hone/data/readers/reader.h"
#include "hone/hub/hub.h"
#include "hone/hub/source.h"

namespace hone::data {
namespace {

using Paths = std::vector<fs::path>;

bool is_pattern(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }
bool is_hidden(const fs::path& path) { return path.filename().string().starts_with('.'); }

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

// What `datasets` and the Cerebras tools leave beside the data.
bool describes_data(const fs::path& path) {
  constexpr std::array kNames = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json",
                                 "state.json", "data_params.json"};
  const std::string stem = lowercase(path.stem().string());
  return stem == "readme" || stem == "license" ||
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

}  // namespace

std::vector<fs::path> find_files(const std::string& source) {
  if (hub::is_address(source)) return hub::fetch_data(source, has_data_name);
  const bool literal = is_present(source);
  if (!literal && !is_pattern(source)) refuse_missing(source);
  Paths files;
  for (const fs::path& path : literal ? Paths{source} : match(source)) {
    if (path.empty() || is_folder(path)) {
      add_data_files(path, files);
    } else {
      files.push_back(path);
    }
  }
  if (files.empty()) {
    throw InputError(
        "{}: {}", source,
        literal ? "the folder holds no data file, such as .jsonl, .csv, .parquet or .txt; add one"
                : "no file matches; check the pattern");
  }
  std::ranges::sort(files);
  files.erase(std::ranges::unique(files).begin(), files.end());
  return files;
}

bool is_text_file(const fs::path& file) {
  const std::string format = format_extension(file);
  return format == ".txt" || format == ".text" || format == ".md" || format == ".raw";
}

std::string format_extension(const fs::path& file) {
  const std::string last = lowercase(file.extension().string());
  const bool compressed = last == ".gz" || last == ".zst" || last == ".zstd";
  return lowercase((compressed ? file.stem() : file).extension().string());
}

}  // namespace hone::data
