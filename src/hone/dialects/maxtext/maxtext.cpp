#include <fmt/chrono.h>

#include <cstdlib>
#include <ctime>

#include "hone/base/strings.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects {
namespace maxtext {
namespace {

constexpr int64_t kMostDevices = 1 << 20;

// An axis of -1 takes what the others leave of the devices that are here, if they leave any.
MeshSizes read_mesh(const Section& keys) {
  MeshSizes mesh;
  std::vector<int64_t*> open;
  for (const std::string_view network : {"ici", "dcn"}) {
    const size_t open_before = open.size();
    const int64_t size_before = mesh.size();
    for (const std::string& axis : split(
             "data fsdp fsdp_transpose tensor tensor_sequence sequence context context_usp_ulysses "
             "context_autoregressive autoregressive pipeline expert",
             " ")) {
      const std::string key = fmt::format("{}_{}_parallelism", network, axis);
      int64_t& size = mesh.along(axis);
      if (keys.integer(key, -1) == -1) {
        open.push_back(&size);
      } else if (keys.integer(key, 1) <= kMostDevices / mesh.size()) {
        size *= keys.integer(key, 1);
      } else {
        keys.refuse(key, fmt::format("makes more than {} devices; lower it", kMostDevices));
      }
      if (open.size() > open_before + 1)
        keys.refuse(key,
                    fmt::format("another {}_ axis is -1 too; give one of them a size", network));
    }
    if (network == "dcn" && open.size() > open_before) {
      const int64_t stated = std::min<int64_t>(keys.integer("num_slices", -1), 1024);
      const int64_t slices = stated > 0 ? stated : keys.translation().hardware().slices;
      *open.back() *= std::max<int64_t>(slices / (mesh.size() / size_before), 1);
      open.pop_back();
    }
  }
  const int64_t here = keys.translation().hardware().devices;
  if (!open.empty() && here % mesh.size() == 0) *open[0] *= here / mesh.size();
  return mesh;
}

void add_model(const Section& keys, const Json& architecture, Json& config) {
  const std::string run_folder = config["output_dir"];
  Json& model = config["model"];
  const bool is_replaced = keys.translation().overridden("model.source") != nullptr ||
                           keys.translation().overridden("model.architecture") != nullptr;
  const Node* output_dir = keys.translation().overridden("output_dir");
  model = is_replaced ? Json{{"architecture", architecture}}
                      : read_start(keys, architecture,
                                   output_dir != nullptr ? output_dir->text : run_folder);
  add_lora(keys, architecture, model);
  if (keys.integer("num_experts", 1) > 1 && config["task"] != "dpo" && config["task"] != "grpo") {
    const double weight = keys.number("load_balance_loss_weight");
    // With even loads MaxText's is 1, and transformers' is the experts of a token.
    config["train"]["balance_loss"] = weight / keys.integer("num_experts_per_tok", 1);
    if (weight > 0) {
      keys.translation().note(
          "load_balance_loss_weight: hone balances the experts over a whole step, and MaxText over "
          "each row");
    }
  }
  if (keys.has("trainable_parameters_mask"))
    model["freeze"] = matching_parameters(keys, "trainable_parameters_mask", architecture, false);
  if (keys.flag("enable_dropout") && keys.number("dropout_rate") > 0) {
    model["dropout"] = keys.number("dropout_rate");
    keys.translation().note(
        "dropout_rate: hone drops single values of the embeddings and of what each layer adds; "
        "MaxText drops the same ones along a row");
  }
}

std::string read_run_name(const Section& keys) {
  if (keys.has("run_name")) return keys.text("run_name");
  return environment("JOBSET_NAME")
      .value_or(fmt::format("{}_{:%Y-%m-%d-%H-%M}", keys.text("model_name"),
                            fmt::gmtime(std::time(nullptr))));
}

std::string without_figures(std::string_view text) {
  std::string escaped;
  for (const char c : text) escaped.append(c == '{' || c == '}' ? 2 : 1, c);
  return escaped;
}

void add_loggers(const Section& keys, const std::string& run_name, Json& config) {
  Json outputs = {
      "completed step: {index:.0f}, seconds: {seconds:.3f}, TFLOP/s/device: "
      "{device_tflop_per_second:.3f}, Tokens/s/device: {device_tokens_per_second:.3f}, "
      "total_weights: {scored_tokens:.0f}, loss: {loss:.3f}, lm_loss: {loss:.3f}, "
      "perplexity: {perplexity:.3f}"};
  if (config["data"].contains("eval"))
    outputs.push_back(
        "Completed eval after train step {index:.0f}, loss={eval_loss:.3f}, "
        "perplexity={eval_perplexity:.3f}");
  const std::string metrics =
      R"({{"learning/loss": {loss}, "learning/lm_loss": {loss}, "learning/perplexity": {perplexity}, )"
      R"("learning/total_weights": {scored_tokens:.1f}, "learning/raw_grad_norm": {grad_norm}, )"
      R"("learning/current_learning_rate": {learning_rate}, "perf/step_time_seconds": {seconds}, )"
      R"("perf/per_device_tflops": {device_tflop}, )"
      R"("perf/per_device_tflops_per_sec": {device_tflop_per_second}, )"
      R"("perf/per_device_tokens": {device_tokens:.1f}, )"
      R"("perf/per_device_tokens_per_sec": {device_tokens_per_second}, "step": {index:.1f}, )"
      R"("run_name": )" +
      without_figures(dump_json(run_name)) + "}}";
  if (keys.flag("gcs_metrics")) {
    outputs.push_back({{"format", metrics},
                       {"file", "metrics/metrics_step_{first:06.0f}_to_step_{last:06.0f}.txt"},
                       {"steps_per_file", keys.integer("log_period", 1)}});
  }
  if (keys.has("metrics_file"))
    outputs.push_back(
        {{"format", metrics}, {"file", fs::absolute(keys.text("metrics_file")).string()}});
  config["loggers"] = Json::array({{{"name", "lines"}, {"outputs", outputs}}});
  if (keys.flag("enable_tensorboard")) config["loggers"].push_back("tensorboard");
}

Json read_checkpointing(const Section& keys) {
  if (!keys.flag("enable_checkpointing")) return {{"every_minutes", 0}, {"at_end", false}};
  const char* keep = "max_num_checkpoints_to_keep";
  return {{"every", keys.integer("checkpoint_period", 1)},
          {"every_minutes", 0},
          {"keep", keys.has(keep) ? keys.integer(keep) : 0},
          {"at_end", keys.flag("save_checkpoint_on_completion")}};
}

// All but the data and the optimizer.
Json read_run(const Section& keys, const char* task, const MeshSizes& mesh,
              const std::string& run_name) {
  Translation& translation = keys.translation();
  const fs::path folder =
      keys.has("base_output_directory") ? keys.text("base_output_directory") : "maxtext_output";
  const std::string type = keys.word("dtype", {"bfloat16", "float32", "float16"});
  const int64_t experts = keys.integer("num_experts", 1);
  Json config = {{"task", task},
                 {"output_dir", (folder / run_name).string()},
                 {"seed", keys.integer("init_weights_seed")},
                 {"checkpoint", read_checkpointing(keys)},
                 {"mesh", translation.mesh_for(mesh, experts > 1 ? experts : 0)}};
  if (keys.has("quantization")) {
    config["train"]["precision"] = keys.word("quantization", {"int8"});
    translation.note(
        "quantization: hone rounds to 8 bits in its own way, so its losses are near MaxText's but "
        "not equal");
  } else {
    config["train"]["precision"] =
        type == "bfloat16" ? translation.bfloat16("dtype") : "fp" + type.substr(5);
  }
  // Any other policy saves memory, which `auto` does as far as it must.
  if (translation.hardware().is_compiled) {
    keys.list_idle("remat_policy", "under XLA, hone computes every layer again");
  } else if (lowercase(keys.text("remat_policy")) == "none") {
    config["train"]["remat"] = "none";
  } else {
    keys.list_idle("remat_policy", "hone recomputes only as many layers as memory demands");
  }
  return config;
}

// A run of any job but RL, whose data and length come from other keys.
void add_steps(const Section& keys, Job job, const Json& architecture, int64_t devices,
               const std::string& run_name, Json& config) {
  const char* length = keys.integer("steps", -1) == -1 ? "learning_rate_schedule_steps" : "steps";
  const int64_t steps = keys.integer(length, 1);
  config["train"]["steps"] = steps;
  add_data(keys, devices, config);
  add_optimizer(keys, architecture,
                job == Job::kDistill
                    ? warmup_and_cosine(keys, steps, keys.number("learning_rate_final_fraction"))
                    : read_rates(keys),
                config);
  if (job == Job::kTrain) {
    add_loggers(keys, run_name, config);
  } else if (keys.flag("enable_tensorboard")) {
    config["loggers"] = {"progress", "tensorboard"};
  }
}

void translate(Translation& translation) {
  const Layers layers(translation);
  const Job job = layers.job();
  Node merged = layers.merged();
  std::optional<Section> of_job;
  if (job == Job::kDistill) of_job = take_section(translation, merged, kDistillationTable);
  if (job == Job::kRl) of_job = take_section(translation, merged, kRlTable);
  const Section keys(translation, std::move(merged), "", kTable);
  // It goes no further than this process's environment.
  if (keys.has("hf_access_token")) setenv("HF_TOKEN", keys.text("hf_access_token").c_str(), 1);
  const Json architecture = architecture_of(keys);
  const MeshSizes mesh = read_mesh(keys);
  const std::string run_name = read_run_name(keys);
  constexpr std::array kTasks = {"pretrain", "dpo", "distill", "grpo"};
  Json config = read_run(keys, kTasks.at(static_cast<size_t>(job)), mesh, run_name);
  add_model(keys, architecture, config);
  if (job == Job::kRl) {
    add_rl(keys, *of_job, config);
  } else {
    add_steps(keys, job, architecture, mesh.size(), run_name, config);
  }
  if (job == Job::kDistill) add_distillation(*of_job, layers.teacher(), config);
  if (job == Job::kDpo) {
    add_dpo(keys, config);
  } else {
    keys.list_idle("dpo", "only use_dpo reads it");
  }
  translation.add_run(config, keys.origin());
}

}  // namespace
}  // namespace maxtext

void translate_maxtext(Translation& translation) { maxtext::translate(translation); }

}  // namespace hone::dialects
