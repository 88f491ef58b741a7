#include "hone/formats/orbax/orbax.h"

#include <set>

#include "hone/base/hash.h"
#include "hone/base/log.h"
#include "hone/base/python_helper.h"
#include "hone/formats/safetensors.h"
#include "hone/hub/stores/snapshot.h"

namespace hone::formats::orbax {
namespace {

constexpr const char* kConverter =
#include "hone/formats/orbax/convert.py.inc"
    ;

std::set<fs::path> files_below(const fs::path& folder) {
  std::set<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.insert(entry.path());
  }
  return files;
}

fs::path fetch(const std::string& source) {
  const fs::path folder =
      hub::is_store_address(source) ? hub::fetch_folder_from_store(source) : fs::path(source);
  if (const auto found = find_parameters(folder)) return fs::canonical(*found);
  throw InputError(
      "{}: {}; name one step of an Orbax checkpoint, such as RUN/checkpoints/1000/items", source,
      fs::is_directory(folder) ? "has no _METADATA" : "no such folder");
}

// Changes with anything that the conversion depends on.
std::string cache_key(const fs::path& folder, const Json& config) {
  Hasher hasher;
  hasher.add(kConverter).add(dump_json(config));
  for (const fs::path& file : files_below(folder)) {
    hasher.add(fmt::format("{} {} {}\n", file.string(), fs::file_size(file),
                           fs::last_write_time(file).time_since_epoch().count()));
  }
  return hasher.hex();
}

}  // namespace

std::optional<fs::path> find_parameters(const fs::path& folder) {
  for (const char* item : {".", "items", "model_params"}) {
    if (std::error_code absent; fs::exists(folder / item / "_METADATA", absent))
      return folder / item;
  }
  return std::nullopt;
}

NamedTensors read(const std::string& source, const model::Architecture& architecture) {
  const fs::path folder = fetch(source);
  Json config = architecture.config;
  config.update({{"num_hidden_layers", architecture.layers},
                 {"num_attention_heads", architecture.heads},
                 {"hidden_size", architecture.hidden_size},
                 {"vocab_size", architecture.vocab_size}});
  const fs::path converted = hub::folder_in_cache("orbax") / cache_key(folder, config);
  make_folders(converted.parent_path());
  File turn(converted.parent_path() / ".lock");  // A mesh's processes all come here at once.
  turn.lock();
  File in_use = hub::lock_of_entry(converted);  // Against `hone cache --prune`.
  in_use.lock();
  if (!fs::exists(converted)) {
    log::info("converting the weights in {}", source);
    remove_leftovers(converted.parent_path());
    StagedFolder staged(converted);
    PythonHelper(kConverter, "safetensors tensorstore")
        .ask({{"from", folder.string()}, {"to", staged.path().string()}, {"config", config}},
             source);
    staged.commit();
  }
  NamedTensors tensors;
  for (const fs::path& file : files_below(converted)) tensors.merge(read_safetensors(file));
  return tensors;
}

std::string checksum(const std::string& source) {
  Hasher hasher;
  for (const fs::path& file : files_below(fetch(source)))
    hasher.add(hash_content(MappedFile(file)));
  return hasher.hex();
}

}  // namespace hone::formats::orbax
