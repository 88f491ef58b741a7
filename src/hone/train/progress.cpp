#include "hone/train/progress.h"

#include "hone/config/load.h"

namespace hone::train {
namespace {

const NamedTensors& file_of(const model::Checkpoint& checkpoint, const char* name) {
  static const NamedTensors none;
  const auto file = checkpoint.files.find(name);
  return file == checkpoint.files.end() ? none : file->second;
}

}  // namespace

model::Checkpoint capture(const Progress& progress, const Run& run,
                          const std::vector<NamedCallback>& callbacks) {
  Json run_config = config::to_json(progress.config);
  run_config.erase("output_dir");  // Equal runs then write equal bytes, wherever they are.
  const model::Checkpoint weights = model::checkpoint_of(run.model);
  model::Checkpoint checkpoint{
      {{"step", progress.step},
       {"last_step", progress.last_step},
       {"updates", progress.updates},
       {"stop_reason", progress.stop_reason},
       {"precision", config::name_of(progress.precision)},
       {"loss_scale",
        {{"factor", progress.loss_scale.factor}, {"streak", progress.loss_scale.streak}}},
       {"data_fingerprint", progress.data_fingerprint},
       {"run_config", run_config},
       {"callbacks", Json::object()}},
      weights.files};
  checkpoint.manifest.update(weights.manifest);
  if (NamedTensors state = run.optimizer.state(); !state.empty()) {
    checkpoint.files["optimizer"] = std::move(state);
  }
  for (const auto& [name, callback] : callbacks) {
    const CallbackState state = callback->save();
    if (state.values.empty() && state.tensors.empty()) continue;
    checkpoint.manifest["callbacks"][name] = state.values;
    for (const auto& [key, tensor] : state.tensors) {
      checkpoint.files["callbacks"][fmt::format("{}/{}", name, key)] = tensor;
    }
  }
  return checkpoint;
}

const parallel::Placement* placement_in(const Run& run, const std::string& file,
                                        const std::string& name) {
  if (file == "optimizer") return run.optimizer.placement_of(name);
  return run.placement_of(file == "callbacks" ? name.substr(name.rfind('/') + 1) : name);
}

Progress read_progress(const model::Checkpoint& checkpoint, const fs::path& folder) {
  const Json& manifest = checkpoint.manifest;
  Progress progress{.data_fingerprint = manifest.at("data_fingerprint"),
                    .step = manifest.at("step"),
                    .last_step = manifest.at("last_step"),
                    .updates = manifest.at("updates"),
                    .stop_reason = manifest.at("stop_reason")};
  config::parse_into(progress.config, {dump_json(manifest.at("run_config")), folder.string()}, "");
  const config::Names names = names_of(progress.precision);
  progress.precision = static_cast<config::Precision>(
      std::ranges::find(names, manifest.at("precision").get<std::string>()) - names.begin());
  progress.loss_scale = LossScale::from(progress.config.train);
  progress.loss_scale.factor = manifest.at("loss_scale").at("factor");
  progress.loss_scale.streak = manifest.at("loss_scale").at("streak");
  return progress;
}

void restore(const model::Checkpoint& checkpoint, Run& run,
             const std::vector<NamedCallback>& callbacks) {
  const auto piece_of = [&](const char* file, const std::string& name, const Tensor& whole) {
    const parallel::Placement* placement = placement_in(run, file, name);
    return placement != nullptr ? placement->piece(whole) : whole;
  };
  const NamedTensors& saved = file_of(checkpoint, "optimizer");
  for (const auto& [name, tensor] : run.optimizer.state()) {
    require(saved.contains(name), "the checkpoint lacks the optimizer's {}", name);
    const Tensor own = piece_of("optimizer", name, saved.at(name));
    require(own.sizes() == tensor.sizes(), "the checkpoint's {} has another shape", name);
    tensor.copy_(own);
    model::evict(saved.at(name));
  }
  for (const auto& [name, callback] : callbacks) {
    if (!checkpoint.manifest.at("callbacks").contains(name)) continue;
    CallbackState state{checkpoint.manifest.at("callbacks").at(name)};
    for (const auto& [key, tensor] : file_of(checkpoint, "callbacks")) {
      if (!key.starts_with(name + "/")) continue;
      state.tensors[key.substr(name.size() + 1)] = piece_of("callbacks", key, tensor).clone();
      model::evict(tensor);
    }
    callback->load(state);
  }
}

}  // namespace hone::train
