#include "hone/formats/load.h"

#include <functional>
#include <ranges>

#include "hone/base/log.h"
#include "hone/formats/identity.h"
#include "hone/formats/orbax/orbax.h"
#include "hone/formats/peft/peft.h"
#include "hone/formats/stored_weights.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/hub/stores/store.h"
#include "hone/model/deferred.h"
#include "hone/model/json_keys.h"
#include "hone/model/quantization.h"
#include "hone/model/weights.h"

namespace hone::formats {
namespace {

model::Base base_of(const std::string& source, const fs::path& folder) {
  if (fs::is_directory(source)) return {fs::canonical(source).string()};
  if (hub::is_store_address(source)) return {source};
  const std::string id = source.substr(source.starts_with("hf://") ? 5 : 0);
  return {id.substr(0, id.find('@')), hub::commit_of(folder).value_or("")};
}

// Matrices that the files have in another form are made last, so that each is quantised at once.
model::Model finished(model::Model model, Content content) {
  if (content == Content::kWeights) materialize(model.decoder);
  return model;
}

model::Model load_whole(const std::string& source, Content content) {
  // The config comes first, so that an unsupported model is refused before its download.
  const fs::path folder = hub::fetch(source, hub::Need::kConfig);
  const fs::path config = folder / "config.json";
  if (!fs::exists(config)) {
    throw InputError("{}: no config.json; name a Hugging Face model, an adapter or a run", source);
  }
  model::Architecture architecture =
      read_architecture(read_json_object(config), config.string(), model::UnknownKeys::kAllow);
  model::Model model{
      content == Content::kShapes
          ? stored_shapes(std::move(architecture), folder, source)
          : stored_decoder(std::move(architecture),
                           read_model_tensors(hub::fetch(source, hub::Need::kWeights)), source)};
  if (content == Content::kDeferred) defer_stored(model.decoder);
  if (fs::exists(folder / "generation_config.json")) {
    model.generation_config = read_json_object(folder / "generation_config.json");
  }
  model.base = base_of(source, folder);
  return model;
}

// An adapter in a folder, and what it knows of its base.
struct StoredAdapter {
  fs::path folder;
  model::Base base;
  std::function<void(model::Model&)> attach;
};

// Where the base may be. Without a checksum to tell, it is only where the adapter says.
std::vector<std::string> sources_of_base(const StoredAdapter& adapter, const std::string& hint) {
  const model::Base& base = adapter.base;
  const fs::path real = fs::canonical(adapter.folder);
  // A run that holds its adapters' base finds it there even after the run has been moved.
  for (const fs::path& root : {real.parent_path(), real.parent_path().parent_path()}) {
    const fs::path own = hub::RunLayout{root}.base_model();
    if (hub::is_run(root) && fs::exists(own) &&
        fs::path(base.source).filename() == own.filename()) {
      return {own.string()};
    }
  }
  std::vector<std::string> sources;
  const auto add_models = [&](const std::vector<fs::path>& places) {
    for (const fs::path& place : places) {
      if (fs::exists(place / "config.json") && std::ranges::count(sources, place.string()) == 0)
        sources.push_back(place.string());
    }
  };
  const bool is_known = !base.checksum.empty();
  const bool is_path = fs::path(base.source).is_absolute();
  if (is_known && !hint.empty()) add_models(likely_places(hint));
  if (is_known && is_path) {
    add_models(likely_places(base.source, real));
  } else if (fs::is_directory(base.source)) {
    sources.push_back(base.source);
  } else if (!is_path) {
    sources.push_back(base.pinned());
  }
  return sources;
}

model::Model load_on_base(const StoredAdapter& adapter, Content content, const std::string& hint) {
  const std::string& checksum = adapter.base.checksum;
  const std::vector<std::string> sources = sources_of_base(adapter, hint);
  std::exception_ptr first_fault;
  for (const std::string& source : sources) {
    try {
      model::Model model = load_whole(source, content);
      adapter.attach(model);
      model = finished(std::move(model), content);
      model.base.checksum = checksum;
      if (checksum.empty() || content == Content::kShapes ||
          checksum == base_checksum(model.decoder)) {
        return model;
      }
    } catch (const InputError&) {
      // Another model, which the adapter does not even fit.
      if (source == sources.front()) first_fault = std::current_exception();
    }
  }
  if (first_fault) std::rethrow_exception(first_fault);
  throw InputError(
      "{}: {}; put the old one back, or name the place where it is now, as model.source to train "
      "on or as base_model_name_or_path in {}",
      adapter.folder.string(),
      fs::path(adapter.base.source).is_absolute() && !fs::exists(adapter.base.source)
          ? fmt::format("the adapter's base model {} is gone", adapter.base.source)
          : fmt::format("the weights of its base model {} have changed", adapter.base.source),
      peft::kConfigFile);
}

// Before format 3, only a run's checkpoints had it.
std::string stated_base_checksum(const fs::path& folder) {
  if (const fs::path path = folder / "base_checksum.json"; fs::exists(path)) {
    const Json record = read_json_object(path);
    return model::JsonKeys(record, path.string()).text("checksum", "");
  }
  const fs::path real = fs::canonical(folder);
  const hub::RunLayout run{real.parent_path()};
  const bool is_runs_own =
      real.filename().string().starts_with("final") || real == run.best_model();
  if (!is_runs_own || !hub::is_run(run.root)) return {};
  for (const int64_t step : run.saved_steps()) {
    try {
      return read_manifest(run.checkpoint(step)).value("base_checksum", "");
    } catch (const DamagedCheckpoint&) {
      continue;  // All have the same.
    }
  }
  return {};
}

model::Model load_adapter(const fs::path& folder, Content content, const std::string& base_hint) {
  const fs::path path = folder / peft::kConfigFile;
  peft::AdapterConfig adapter = peft::parse_config(read_json_object(path), path.string());
  adapter.base.checksum = stated_base_checksum(folder);
  if (fs::exists(folder / peft::kLabelsFile))
    adapter.labels = read_json_object(folder / peft::kLabelsFile);
  const auto attach = [&](model::Model& model) { peft::load(model, adapter, folder); };
  return load_on_base({folder, adapter.base, attach}, content, base_hint);
}

model::Model load_run(const hub::RunLayout& run, Content content, const std::string& base_hint) {
  if (fs::is_directory(run.final_model()))
    return load(run.final_model().string(), content, base_hint);
  for (const int64_t step : run.saved_steps() | std::views::reverse) {
    try {
      const fs::path folder = run.checkpoint(step);
      model::Model model = load(read_checkpoint(folder, Files::kModel), folder, content, base_hint);
      log::info("{} has not finished; using its checkpoint of step {}", run.root.string(), step);
      return model;
    } catch (const DamagedCheckpoint& damage) {
      log::warn("{}; trying the checkpoint before it", damage.what());
    }
  }
  throw InputError("{}: the run has no whole checkpoint yet; train it first", run.root.string());
}

}  // namespace

model::Model stored_model(model::Architecture architecture, NamedTensors tensors,
                          const std::string& origin, Content content) {
  model::Model model{stored_decoder(std::move(architecture), std::move(tensors), origin)};
  if (content == Content::kDeferred) defer_stored(model.decoder);
  return finished(std::move(model), content);
}

model::Model load(const std::string& source, Content content, const std::string& base_hint) {
  const fs::path folder = hub::fetch(source, hub::Need::kConfig);
  if (orbax::find_parameters(folder)) {
    throw InputError(
        "{}: an Orbax checkpoint does not say which model it is of; name it in model.weights, or "
        "in MaxText's load_parameters_path",
        source);
  }
  if (hub::is_run(folder)) return load_run({folder}, content, base_hint);
  if (hub::is_checkpoint(folder)) {
    return load(read_checkpoint(folder, Files::kModel), folder, content, base_hint);
  }
  if (fs::exists(folder / peft::kConfigFile)) {
    return load_adapter(hub::fetch(source, hub::Need::kWeights), content, base_hint);
  }
  return finished(load_whole(source, content), content);
}

model::Model load(const Checkpoint& checkpoint, const fs::path& folder, Content content,
                  const std::string& base_hint) {
  const Json& manifest = checkpoint.manifest;
  const NamedTensors& tensors = checkpoint.files.at("model");
  const std::string origin = folder.string();
  if (!manifest.contains("adapter")) {
    model::Architecture architecture =
        read_architecture(manifest.at("config"), origin, model::UnknownKeys::kTrust);
    model::Model model{content == Content::kShapes
                           ? shapes_only(std::move(architecture))
                           : stored_decoder(std::move(architecture), tensors, origin),
                       manifest.at("generation_config")};
    if (content == Content::kDeferred) defer_stored(model.decoder);
    return model;
  }
  peft::AdapterConfig adapter = peft::parse_config(manifest.at("adapter"), origin);
  adapter.base.checksum = manifest.at("base_checksum");
  adapter.labels = manifest.value("labels", Json());
  const auto attach = [&](model::Model& model) {
    if (manifest.contains("base_quantization"))
      quantize_layers(model.decoder,
                      peft::parse_quantization(manifest.at("base_quantization"), origin));
    peft::attach(model, adapter, tensors, origin);
  };
  return load_on_base({folder, adapter.base, attach}, content, base_hint);
}

}  // namespace hone::formats
