#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/config/text_file.h"
#include "hone/dialects/transformers/trainer.h"

namespace hone::dialects {
namespace {

Names paths_of_dataset(const HubDataset& dataset, const std::string& split, const Section& keys,
                       std::string_view key) {
  const std::string& path = dataset.path;
  if (path.empty()) keys.refuse(key, "missing; name a data set, a folder or a file");
  if (path == "json" || path == "csv" || path == "parquet" || path == "text" || path == "arrow") {
    if (dataset.files.empty()) keys.refuse(key, "it names only a format; add `data_files`");
    return dataset.files;
  }
  std::error_code ignored;
  const bool is_on_hub = path.find("://") == std::string::npos &&
                         !fs::exists(expand_home(path), ignored) &&
                         std::ranges::count(path, '/') <= 1 && path.find_first_of("./~") != 0 &&
                         !path.ends_with(".json") && !path.ends_with(".jsonl") &&
                         !path.ends_with(".csv") && !path.ends_with(".parquet");
  std::string root = is_on_hub ? "hf://datasets/" + path : path;
  if (is_on_hub && !dataset.revision.empty()) root += "@" + dataset.revision;
  Names paths;
  for (const std::string& file : dataset.files) paths.push_back(fmt::format("{}/{}", root, file));
  if (!paths.empty()) return paths;
  if (is_on_hub) {
    return {fmt::format("{}?{}split={}", root,
                        dataset.subset.empty() ? "" : "subset=" + dataset.subset + "&", split)};
  }
  if (!dataset.subset.empty() || (split != "train" && split != "test" && split != "validation"))
    keys.refuse(key, "hone finds no subset or such a split in a local data set; name its files");
  return {root};
}

}  // namespace

Json sources_of(const HubDataset& dataset, const Section& keys, std::string_view key) {
  const size_t bracket = dataset.split.find('[');
  std::optional<double> take;
  if (bracket != std::string::npos || dataset.split.find('+') != std::string::npos) {
    std::string end = bracket == std::string::npos ? "" : dataset.split.substr(bracket);
    const bool is_share = end.ends_with("%]");
    if (end.starts_with("[:") && end.ends_with(']'))
      take = string_node(end.substr(2, end.size() - (is_share ? 4 : 3))).to_number();
    if (!(take > 0))
      keys.refuse(
          key,
          "hone takes one split, or its first rows as in train[:20%] or train[:500]; use that");
    if (is_share) take = *take >= 100 ? std::nullopt : std::optional(*take / 100);
  }
  Json sources = Json::array();
  for (const std::string& path :
       paths_of_dataset(dataset, dataset.split.substr(0, bracket), keys, key))
    sources.push_back(take ? Json{{"path", path}, {"take", *take}} : Json{{"path", path}});
  if (take >= 1 && sources.size() > 1)
    keys.refuse(key, "hone counts the first rows of each file apart; name one file");
  return sources;
}

Names evaluation_sources_of(const HubDataset& dataset, const Section& keys, std::string_view key) {
  if (dataset.split.find_first_of("[+") != std::string::npos)
    keys.refuse(key, "hone evaluates on a whole split; name one, and add data.max_eval_rows");
  return paths_of_dataset(dataset, dataset.split, keys, key);
}

std::string jinja_text(std::string_view text) {
  return text.empty() ? "" : "{{ " + dump_json(text) + " }}";
}

std::string jinja_name(const std::string& column, const Section& keys, std::string_view key) {
  const auto is_plain = [](char c) {
    return std::isalnum(static_cast<uint8_t>(c)) != 0 || c == '_';
  };
  if (column.empty() || std::isdigit(static_cast<uint8_t>(column[0])) != 0 ||
      !std::ranges::all_of(column, is_plain))
    keys.refuse(
        key,
        fmt::format(
            "hone cannot join the column `{:.60}` to others; use letters, digits and _ in its name",
            column));
  return column;
}

}  // namespace hone::dialects
