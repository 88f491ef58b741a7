#include "hone/train/progress.h"

#include <utility>

#include "hone/config/load.h"
#include "hone/hub/runs.h"

namespace hone::train {
namespace {

const NamedTensors& file_of(const formats::Checkpoint& checkpoint, const char* name) {
  static const NamedTensors none;
  const auto file = checkpoint.files.find(name);
  return file == checkpoint.files.end() ? none : file->second;
}

// The Trainer's values in a manifest. One that is missing or absurd makes the checkpoint damaged.
class SavedValues {
 public:
  SavedValues(const Json& values, fs::path file) : values_(values), file_(std::move(file)) {}

  const Json& map(const char* key) const { return get(key, &Json::is_object); }
  std::string text(const char* key) const { return get(key, &Json::is_string); }
  double number(const char* key) const { return get(key, &Json::is_number); }

  config::Names texts(const char* key) const {
    const Json& list = get(key, &Json::is_array);
    if (!std::ranges::all_of(list, &Json::is_string)) refuse(key);
    return list;
  }

  int64_t count(const char* key, int64_t least = 0) const {
    const Json& value = get(key, &Json::is_number_integer);
    if (value.is_number_unsigned() ? !std::in_range<int64_t>(value.get<uint64_t>())
                                   : value.get<int64_t>() < least) {
      refuse(key);
    }
    return value;
  }

  config::Precision precision() const {
    const config::Names names = names_of(config::Precision{});
    const auto name = std::ranges::find(names, text("precision"));
    const auto precision = static_cast<config::Precision>(name - names.begin());
    if (name == names.end() || precision == config::Precision::kAuto) refuse("precision");
    return precision;
  }

 private:
  const Json& get(const char* key, bool (Json::*has_type)() const) const {
    const auto value = values_.find(key);
    if (value == values_.end() || !((*value).*has_type)()) refuse(key);
    return *value;
  }

  [[noreturn]] void refuse(const char* key) const {
    throw formats::DamagedCheckpoint("{} has no valid `{}`", file_.string(), key);
  }

  const Json& values_;
  fs::path file_;
};

[[noreturn]] void refuse_state(std::string_view problem) {
  throw InputError("the newest checkpoint {}; remove it to resume from the one before", problem);
}

}  // namespace

formats::Checkpoint capture(const Progress& progress, const Run& run,
                            const std::vector<NamedCallback>& callbacks) {
  Json run_config = config::to_json(progress.config);
  run_config.erase("output_dir");  // Equal runs then write equal bytes, wherever they are.
  const formats::Checkpoint weights = formats::checkpoint_of(run.model);
  formats::Checkpoint checkpoint{
      {{"step", progress.step},
       {"last_step", progress.last_step},
       {"updates", progress.updates},
       {"stop_reason", progress.stop_reason},
       {"precision", config::name_of(progress.precision)},
       {"loss_scale",
        {{"factor", progress.loss_scale.factor}, {"streak", progress.loss_scale.streak}}},
       {"data_fingerprint", progress.data_fingerprint},
       {"run_config", run_config},
       {"written_keys", progress.written_keys.value_or(config::Names())},
       {"inputs", progress.inputs},
       {"callbacks", Json::object()}},
      weights.files};
  checkpoint.manifest.update(weights.manifest);
  if (progress.wide_layers) checkpoint.manifest["wide_layers"] = *progress.wide_layers;
  if (NamedTensors state = run.optimizer.state(); !state.empty()) {
    checkpoint.files["optimizer"] = std::move(state);
  }
  for (const auto& [name, callback, is_logger] : callbacks) {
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

Progress read_progress(const formats::Checkpoint& checkpoint, const fs::path& folder) {
  const SavedValues saved(checkpoint.manifest, folder / hub::kManifest);
  const SavedValues scale(saved.map("loss_scale"), folder / hub::kManifest);
  // Not in braces: GCC 15 would free the default config's loggers twice if a later member threw.
  Progress progress;
  progress.precision = saved.precision();
  if (checkpoint.manifest.contains("wide_layers"))
    progress.wide_layers = saved.texts("wide_layers");
  progress.data_fingerprint = saved.text("data_fingerprint");
  progress.step = saved.count("step");
  progress.last_step = saved.count("last_step");
  progress.updates = saved.count("updates");
  progress.stop_reason = saved.text("stop_reason");
  if (saved.count("format_version") >= 3) {
    progress.written_keys = saved.texts("written_keys");
    progress.inputs = saved.map("inputs");
  }
  saved.map("callbacks");  // For restore().
  Json keys = saved.map("run_config");
  // A run from before that key goes on without it, whatever its variant.
  if (keys.value("grpo", Json()).is_object()) keys["grpo"].emplace("resample", 0);
  config::parse_into(progress.config, {dump_json(keys), folder.string()}, "");
  progress.loss_scale = LossScale::from(progress.config.train);
  progress.loss_scale.factor = scale.number("factor");
  progress.loss_scale.streak = scale.count("streak", -LossScale::kMostSkips);
  return progress;
}

void restore(const formats::Checkpoint& checkpoint, Run& run,
             const std::vector<NamedCallback>& callbacks) {
  const auto piece_of = [&](const char* file, const std::string& name, const Tensor& whole) {
    const parallel::Placement* placement = placement_in(run, file, name);
    return placement != nullptr ? placement->piece(whole) : whole;
  };
  const NamedTensors& saved = file_of(checkpoint, "optimizer");
  for (const auto& [name, tensor] : run.optimizer.state()) {
    if (!saved.contains(name)) refuse_state(fmt::format("lacks the optimizer's {}", name));
    const Tensor own = piece_of("optimizer", name, saved.at(name));
    if (own.sizes() != tensor.sizes()) refuse_state(fmt::format("has {} in another shape", name));
    tensor.copy_(own);
    run.context.backend->flush();  // A back end that records would hold all the state twice.
    model::evict(saved.at(name));
  }
  for (const auto& [name, callback, is_logger] : callbacks) {
    if (!checkpoint.manifest.at("callbacks").contains(name)) continue;
    CallbackState state{checkpoint.manifest.at("callbacks").at(name)};
    for (const auto& [key, tensor] : file_of(checkpoint, "callbacks")) {
      if (!key.starts_with(name + "/")) continue;
      state.tensors[key.substr(name.size() + 1)] = piece_of("callbacks", key, tensor).clone();
      model::evict(tensor);
    }
    try {
      callback->load(state);
    } catch (const Json::exception&) {
      refuse_state(fmt::format("holds values that the callback `{}` cannot read", name));
    }
  }
}

}  // namespace hone::train
