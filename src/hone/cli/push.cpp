#include "hone/hub/push.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/cli/commands.h"
#include "hone/hub/runs.h"

namespace hone::cli {
namespace {

bool holds_weights(const std::string& name) {
  return name.ends_with(".safetensors") || name.ends_with(".gguf");
}

// Data or secrets that someone has put beside the model stay here.
bool is_of_a_model(const std::string& name) {
  const std::vector<std::string_view> names = {"README.md",
                                               "LICENSE",
                                               "Modelfile",
                                               "added_tokens.json",
                                               "base_checksum.json",
                                               "base_quantization.json",
                                               "merges.txt",
                                               "model.safetensors.index.json",
                                               "special_tokens_map.json",
                                               "tokenizer.json",
                                               "tokenizer.model",
                                               "vocab.json",
                                               "config.json",
                                               "adapter_config.json",
                                               "generation_config.json",
                                               "tokenizer_config.json"};
  return holds_weights(name) || name.ends_with(".jinja") || std::ranges::count(names, name) > 0;
}

}  // namespace

void hone_push(const PushArguments& arguments) {
  const fs::path folder = arguments.folder;
  if (!fs::is_directory(folder))
    throw InputError("{}: no such folder; name one that `hone export` wrote", arguments.folder);
  std::vector<std::string> files;
  std::vector<std::string> others;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder).string();
    if (!entry.is_regular_file()) continue;
    const bool is_placed =
        name.find('/') == std::string::npos || name.starts_with("additional_chat_templates/");
    (is_placed && is_of_a_model(name) ? files : others).push_back(name);
  }
  if (hub::is_run(folder) || hub::is_checkpoint(folder) ||
      std::ranges::none_of(files, holds_weights))
    throw InputError("{0}: is no exported model; run `hone export {0} DIR`, and push that",
                     arguments.folder);
  if (!others.empty())
    log::warn("not uploaded, since they are no part of a model: {:.400}",
              fmt::format("{}", fmt::join(others, ", ")));
  const std::string address = hub::push(folder, files, arguments.repository, arguments.is_public);
  log::info("uploaded {} files to a {} repository", files.size(),
            arguments.is_public ? "public" : "private");
  fmt::print("{}\n", address);
}

}  // namespace hone::cli
