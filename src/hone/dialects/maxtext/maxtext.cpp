#include <fmt/chrono.h>

#include <cstdlib>
#include <ctime>

#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/maxtext/parts.h"
#include "hone/dialects/rates.h"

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

int64_t count_rows(const Section& keys, const char* key, int64_t devices) {
  const double rows = std::floor(keys.number(key) * devices);
  if (rows >= 1 && rows < 0x1p22) return static_cast<int64_t>(rows);
  keys.refuse(key, fmt::format("gives {} rows on {} device{}; change it, or set data.batch_size",
                               rows, devices, devices == 1 ? "" : "s"));
}

Json hub_source(const Section& keys, const char* files, const char* split_key) {
  const std::string path = keys.text("hf_path");
  const bool is_format =
      path == "parquet" || path == "json" || path == "arrow" || path == "csv" || path == "text";
  if (keys.has(files) && is_format) return keys.texts(files);
  if (is_format && keys.has("hf_data_dir")) return keys.text("hf_data_dir");
  if (is_format || path.empty())
    keys.refuse(is_format ? files : "hf_path", "missing; name the data");
  std::error_code ignored;
  const bool is_local = fs::exists(path, ignored);
  std::string source = is_local ? path : "hf://datasets/" + path;
  if (keys.has("hf_data_dir")) source += "/" + keys.text("hf_data_dir");
  if (keys.has(files)) return source + "/" + keys.text(files);
  if (is_local) return source;
  source += "?split=" + (keys.has(split_key) ? keys.text(split_key) : "validation");
  return keys.has("hf_name") ? source + "&subset=" + keys.text("hf_name") : source;
}

Json real_source(const Section& keys, const std::string& type, bool is_training) {
  if (type == "hf") {
    return is_training ? hub_source(keys, "hf_train_files", "train_split")
                       : hub_source(keys, "hf_eval_files", "hf_eval_split");
  }
  if (type == "grain") {
    keys.word("grain_file_type", {"parquet"});
    const char* files = is_training ? "grain_train_files" : "grain_eval_files";
    if (!keys.has(files)) keys.refuse(files, "missing; name the data");
    return keys.text(files);
  }
  const char* name = is_training ? "dataset_name" : "eval_dataset_name";
  if (!keys.text(name).starts_with("c4/en")) {
    keys.refuse(name, "hone cannot read TFDS's files; use dataset_type=hf, or set data.train");
  }
  keys.translation().note(
      "dataset_type: hone cannot read TFDS's files, and takes the same C4 from allenai/c4");
  return "hf://datasets/allenai/c4?subset=en&split=" +
         keys.text(is_training ? "train_split" : "eval_split");
}

// MaxText's packaged tokenizers are those of these models.
std::string usual_tokenizer(const std::string& name) {
  for (const auto& [part, model] : {std::pair{"llama3", "meta-llama/Llama-3.1-8B"},
                                    {"mistral", "mistralai/Mistral-7B-v0.1"},
                                    {"mixtral", "mistralai/Mistral-7B-v0.1"},
                                    {"deepseek2", "deepseek-ai/DeepSeek-V2-Lite"},
                                    {"deepseek", "deepseek-ai/DeepSeek-V3"},
                                    {"kimi", "moonshotai/Kimi-K2-Instruct"},
                                    {"gpt-oss", "openai/gpt-oss-20b"},
                                    {"olmo3", "allenai/Olmo-3-1025-7B"},
                                    {"qwen3.5", "Qwen/Qwen3.5-35B-A3B"},
                                    {"gemma4", "google/gemma-4-E2B"},
                                    {"gemma3", "google/gemma-3-4b-pt"},
                                    {"gemma", "google/gemma-2b"},
                                    {"qwen", "Qwen/Qwen3-0.6B"}}) {
    if (name.find(part) != std::string::npos) return model;
  }
  return "meta-llama/Llama-2-7b-hf";
}

void add_tokenizer(const Section& keys, Json& config) {
  Translation& translation = keys.translation();
  std::string source = keys.text("tokenizer_path");
  std::error_code ignored;
  const bool is_packaged =
      source.find("assets/") != std::string::npos && !fs::exists(source, ignored);
  if (source.empty() &&
      (translation.overridden("data.train") != nullptr || config["model"].contains("source"))) {
    if (translation.overridden("tokenizer.source") == nullptr &&
        !config["model"].contains("source"))
      return;
  } else if ((source.empty() || is_packaged) &&
             translation.overridden("tokenizer.source") == nullptr) {
    source = usual_tokenizer(is_packaged ? fs::path(source).filename().string()
                                         : keys.text("model_name"));
    translation.note(
        "tokenizer_path: MaxText's packaged tokenizer is not here, so that of {} is used", source);
  }
  Json& tokenizer = config["tokenizer"];
  if (!source.empty()) tokenizer["source"] = source;
  // What `auto` does suits a tokenizer without a BOS too.
  if (!keys.flag("add_bos")) tokenizer["add_bos"] = false;
  if (!keys.flag("add_eos")) tokenizer["add_eos"] = false;
  for (const char* key : {"chat_template_path", "chat_template"}) {
    if (keys.has(key)) tokenizer["chat_template"] = keys.text(key);
  }
}

void add_columns(const Section& keys, Json& config) {
  const Names columns = keys.texts("train_data_columns");
  Json& data = config["data"];
  if (!keys.flag("use_sft")) {
    if (columns.size() != 1) keys.refuse("train_data_columns", "name one column, or set use_sft");
    if (columns[0] != "text" && keys.flag("tokenize_train_data"))
      data["columns"] = {{"text", columns[0]}};
    return;
  }
  if (!keys.flag("sft_train_on_completion_only"))
    keys.refuse("sft_train_on_completion_only",
                "hone scores only the answers of a chat; set it to true");
  config["task"] = "sft";
  if (columns.size() == 2) {
    data["columns"] = {{"prompt", columns[0]}, {"completion", columns[1]}};
    data["chat"] = true;
  } else if (!keys.is_usual("train_data_columns")) {
    if (columns.size() != 1) keys.refuse("train_data_columns", "name one column or two");
    data["columns"] = {{"messages", columns[0]}};
  }
}

void add_data(const Section& keys, int64_t devices, Json& config) {
  Translation& translation = keys.translation();
  Json& data = config["data"];
  const Node* replaced = translation.overridden("data.train");
  const bool is_synthetic = replaced != nullptr
                                ? replaced->text == Data::kSynthetic
                                : lowercase(keys.text("dataset_type")) == "synthetic";
  const bool evaluates = keys.integer("eval_interval", -1) > 0;
  data["max_length"] = keys.integer("max_target_length", 2);
  if (translation.overridden("data.batch_size") == nullptr) {
    data["batch_size"] = count_rows(keys, "per_device_batch_size", devices) *
                         keys.integer("gradient_accumulation_steps", 1);
  }
  if (is_synthetic || keys.integer("reuse_example_batch") > 0) data["reuse_batch"] = true;
  if (evaluates) {
    config["train"]["eval_every"] = keys.integer("eval_interval");
    if (keys.number("target_eval_loss") > 0)
      keys.refuse("target_eval_loss", "hone does not stop at a loss; set it to 0");
    const char* rows = keys.is_usual("eval_per_device_batch_size") ? "per_device_batch_size"
                                                                   : "eval_per_device_batch_size";
    if (keys.integer("eval_steps", -1) > 0)
      data["max_eval_rows"] = keys.integer("eval_steps") * count_rows(keys, rows, devices);
  }
  if (is_synthetic) {
    data.update({{"train", Data::kSynthetic}, {"score_last", true}});
    if (evaluates) data["eval"] = Data::kSynthetic;
    if (keys.flag("packing") && keys.integer("max_segments_per_seq", -1) > 1)
      translation.note(
          "max_segments_per_seq: hone does not cut synthetic rows into random segments");
    return;
  }
  if (replaced == nullptr) {
    const std::string type = keys.word("dataset_type", {"synthetic", "hf", "tfds", "grain"});
    data["train"] = real_source(keys, type, true);
    if (evaluates && translation.overridden("data.eval") == nullptr)
      data["eval"] = real_source(keys, type, false);
  }
  data.update({{"pack", keys.flag("packing")},
               {"shuffle", keys.flag("enable_data_shuffling")},
               {"seed", keys.integer("data_shuffle_seed")},
               {"drop_last", true}});
  if (keys.flag("use_truncation")) data["overlong"] = "cut";
  if (!data.contains("reuse_batch")) config["train"]["max_epochs"] = keys.integer("num_epoch", 1);
  add_columns(keys, config);
  add_tokenizer(keys, config);
}

Json read_rates(const Section& keys) {
  const int64_t steps = keys.integer("steps", -1);
  const int64_t stated = keys.integer("learning_rate_schedule_steps", -1);
  const auto length = static_cast<double>(stated == -1 ? steps : stated);
  const double peak = keys.number("learning_rate");
  const double warmup = std::floor(length * keys.number("warmup_steps_fraction"));
  double decay = length - warmup;
  const char* path = "cosine";
  if (keys.word("lr_schedule_type", {"cosine", "wsd"}) == "wsd") {
    decay = std::floor(length * keys.number("wsd_decay_steps_fraction"));
    if (keys.word("wsd_decay_style", {"linear", "cosine"}) == "linear") path = "linear";
  }
  if (warmup + decay > length || decay < 0)
    keys.refuse("warmup_steps_fraction",
                "the warm-up and the decay are longer than the schedule; lower it");
  std::vector<Corner> corners = {{0, 0}, {warmup, peak}};
  if (length - decay > warmup) corners.push_back({length - decay, peak});
  // The decay ends a step early, and a line of one step does not move.
  if (decay > (*path == 'l' ? 1 : 0))
    corners.push_back({length - 1, peak * keys.number("learning_rate_final_fraction"), path});
  if (steps > length) corners.push_back({length, 0, "hold"});
  return through(corners);
}

void add_optimizer(const Section& keys, const Json& architecture, Json& config) {
  const std::string type = keys.word("opt_type", {"adamw", "adam_pax", "sgd", "muon"});
  Json& optimizer = config["optimizer"];
  optimizer = {{"name", type == "adam_pax" ? "adamw" : type},
               {"max_grad_norm", keys.number("gradient_clipping_threshold")}};
  set_rates(config, read_rates(keys));
  if (type == "sgd") return;
  optimizer["betas"] = {keys.number("adam_b1"), keys.number("adam_b2")};
  optimizer["eps"] = keys.number("adam_eps");
  if (type == "muon") {
    optimizer["momentum"] = keys.number("muon_beta");
    optimizer["weight_decay"] = keys.number("muon_weight_decay");
    if (keys.has("muon_consistent_rms")) {
      if (keys.number("muon_consistent_rms") != 0.2)
        keys.refuse("muon_consistent_rms", "use 0.2 or None");
      optimizer["rate_scaling"] = "match_rms_adamw";
    }
    keys.translation().note(
        "opt_type: hone's Muon is PyTorch's, with one weight decay, muon_weight_decay; its steps "
        "are "
        "near optax's but not equal");
    return;
  }
  optimizer["weight_decay"] = keys.number("adam_weight_decay");
  optimizer["decay_norms_and_biases"] = true;
  if (architecture["model_type"] == "gemma4_text") {  // Its embedding is smaller by this factor.
    const double factor = std::sqrt(architecture["hidden_size"].get<double>());
    optimizer["groups"] =
        Json::array({{{"parameters", "embed_tokens"},
                      {"rate_factor", 1 / factor},
                      {"weight_decay", factor * keys.number("adam_weight_decay")}}});
    return;
  }
  Names spared = matching_parameters(keys, "adamw_mask", architecture, true);
  if (keys.has("trainable_parameters_mask")) {
    const Names frozen =
        matching_parameters(keys, "trainable_parameters_mask", architecture, false);
    std::erase_if(spared, [&](const auto& name) { return std::ranges::count(frozen, name) > 0; });
  }
  if (!spared.empty())
    optimizer["groups"] = Json::array({{{"parameters", spared}, {"weight_decay", 0}}});
}

void add_model(const Section& keys, const Json& architecture, Json& config) {
  Json& model = config["model"];
  if (keys.has("load_parameters_path") && keys.translation().overridden("model") == nullptr) {
    model["source"] = expand_home(keys.text("load_parameters_path"));
    if (!holds_weights(model["source"].get<std::string>())) {
      keys.refuse("load_parameters_path",
                  "hone cannot read Orbax checkpoints; name a folder of safetensors or a run of "
                  "hone's, or set model.source to a hub id");
    }
  } else {
    model["architecture"] = architecture;
  }
  if (keys.integer("num_experts", 1) > 1) {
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

}  // namespace
}  // namespace maxtext

void translate_maxtext(Translation& translation) {
  const Section keys(translation, maxtext::merge_layers(translation), "", maxtext::kTable);
  keys.section("lora", "lora");
  // It goes no further than this process's environment.
  if (keys.has("hf_access_token")) setenv("HF_TOKEN", keys.text("hf_access_token").c_str(), 1);
  const Json architecture = maxtext::architecture_of(keys);
  const MeshSizes mesh = maxtext::read_mesh(keys);
  const std::string run_name = maxtext::read_run_name(keys);
  const fs::path folder =
      keys.has("base_output_directory") ? keys.text("base_output_directory") : "maxtext_output";
  const std::string type = keys.word("dtype", {"bfloat16", "float32", "float16"});
  const char* length = keys.integer("steps", -1) == -1 ? "learning_rate_schedule_steps" : "steps";
  Json config = {{"task", "pretrain"},
                 {"output_dir", (folder / run_name).string()},
                 {"seed", keys.integer("init_weights_seed")},
                 {"train", {{"steps", keys.integer(length, 1)}}},
                 {"checkpoint", maxtext::read_checkpointing(keys)},
                 {"mesh", translation.mesh_for(mesh)}};
  config["train"]["precision"] =
      type == "bfloat16" ? translation.bfloat16("dtype") : "fp" + type.substr(5);
  // Any other policy saves memory, which `auto` does as far as it must.
  if (translation.hardware().is_compiled) {
    keys.list_idle("remat_policy", "under XLA, hone computes every layer again");
  } else if (lowercase(keys.text("remat_policy")) == "none") {
    config["train"]["remat"] = "none";
  } else {
    keys.list_idle("remat_policy", "hone recomputes only as many layers as memory demands");
  }
  maxtext::add_model(keys, architecture, config);
  maxtext::add_data(keys, mesh.size(), config);
  maxtext::add_optimizer(keys, architecture, config);
  maxtext::add_loggers(keys, run_name, config);
  translation.add_run(config, keys.origin());
}

}  // namespace hone::dialects
