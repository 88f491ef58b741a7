#include "hone/hub/needs.h"

#include <algorithm>

namespace hone::hub {
namespace {

constexpr const char* kConfig = "config.json";
constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kTokenizer = "tokenizer.json";
constexpr const char* kWeights = "model.safetensors";
constexpr const char* kIndex = "model.safetensors.index.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";

// The indispensable file of each group is last, so that a download cut short never looks whole.
std::vector<std::string> small_files(Need need) {
  std::vector<std::string> files = {"generation_config.json", kAdapterConfig, kConfig};
  if (need == Need::kTokenizer) {
    files.insert(files.end(), {"chat_template.jinja", "chat_template.json",
                               "special_tokens_map.json", "tokenizer_config.json", kTokenizer});
  }
  return files;
}

void refuse_unusable(const ModelId& id, const FileNames& files, Need need) {
  if (need == Need::kTokenizer) return;  // An adapter may rely on its base model's.
  const auto has_ending = [&](std::string_view ending) {
    return std::ranges::any_of(files, [&](const auto& name) { return name.ends_with(ending); });
  };
  if (!files.contains(kConfig) && !files.contains(kAdapterConfig)) {
    throw InputError("{}: has no config.json; name {}", id.text(),
                     has_ending(".gguf") ? "the model that these GGUF files were made from"
                                         : "a model in the format of transformers");
  }
  if (need == Need::kConfig || files.contains(kWeights) || files.contains(kIndex) ||
      files.contains(kAdapterWeights)) {
    return;
  }
  const bool pickled = has_ending(".bin") || has_ending(".pt") || has_ending(".pth");
  throw InputError(
      "{}: {}; name a revision that has safetensors (often @refs/pr/N), or load the "
      "model in transformers and call save_pretrained",
      id.text(),
      pickled ? "has only pickled weights, which can run code and are never read"
              : "has no model.safetensors");
}

}  // namespace

Gaps gaps_in_cache(const ModelCache& cache, const std::string& commit, Need need) {
  const auto holds = [&](const std::string& file) { return cache.holds(commit, file); };
  const std::optional<FileNames> tree = read_tree(cache.tree(commit));
  const bool is_adapter = holds(kAdapterConfig);
  Gaps gaps;
  const auto want = [&](const std::string& file, bool indispensable) {
    if (holds(file)) return;
    if (indispensable || (tree && tree->contains(file))) {
      gaps.lacking.push_back(file);
    } else if (!tree && !cache.known_absent(commit, file)) {
      gaps.unsure.push_back(file);
    }
  };
  const std::string main_file = need == Need::kTokenizer ? kTokenizer : kConfig;
  for (const std::string& file : small_files(need)) want(file, file == main_file && !is_adapter);
  if (need != Need::kWeights) return gaps;
  const bool has_model = holds(kWeights) || holds(kIndex);
  if (is_adapter) want(kAdapterWeights, !has_model);
  if (!has_model) want(kWeights, !is_adapter);
  if (holds(kIndex) && !holds(kWeights)) {
    for (const auto& shard : read_shard_names(cache.snapshot(commit) / kIndex)) want(shard, true);
  }
  return gaps;
}

void fill_cache(const ModelCache& cache, Remote& remote, const ModelId& id, const Listing& listing,
                Need need) {
  const auto& [commit, files] = listing;
  refuse_unusable(id, files, need);
  const auto fetch_if_listed = [&](const std::string& file) {
    const bool listed = files.contains(file);
    listed ? remote.fetch(cache, commit, file) : cache.remember_absent(commit, file);
    return listed;
  };
  for (const std::string& file : small_files(need)) fetch_if_listed(file);
  make_folders(cache.snapshot(commit));
  if (need != Need::kWeights) return;
  if (files.contains(kAdapterConfig)) fetch_if_listed(kAdapterWeights);
  if (fetch_if_listed(kWeights) || !fetch_if_listed(kIndex)) return;
  const FileNames shards = read_shard_names(cache.snapshot(commit) / kIndex);
  for (const std::string& shard : shards) {
    if (!files.contains(shard)) {
      throw InputError("{}: its index names {}, which it lacks; use another revision", id.text(),
                       shard);
    }
  }
  for (const std::string& shard : shards) remote.fetch(cache, commit, shard);
}

}  // namespace hone::hub
