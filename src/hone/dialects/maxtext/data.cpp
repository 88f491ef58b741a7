#include "hone/base/strings.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {
namespace {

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
  if (is_local && !fs::is_directory(source, ignored)) return source;
  source += "?split=" + (keys.has(split_key) ? whole_split(keys, split_key) : "validation");
  return keys.has("hf_name") ? source + "&subset=" + keys.text("hf_name") : source;
}

Json real_source(const Section& keys, const std::string& type, bool is_training) {
  if (type == "hf") {
    return is_training ? hub_source(keys, "hf_train_files", "train_split")
                       : hub_source(keys, "hf_eval_files", "hf_eval_split");
  }
  if (type == "grain") {
    keys.word("grain_file_type", {"arrayrecord", "parquet", "tfrecord"});
    const char* files = is_training ? "grain_train_files" : "grain_eval_files";
    if (!keys.has(files)) keys.refuse(files, "missing; name the data");
    if (keys.text(files).find_first_of(";,") != std::string::npos)
      keys.refuse(files, "hone takes one pattern here; give a mixture as data.train, with weights");
    return keys.text(files);
  }
  const char* name = is_training ? "dataset_name" : "eval_dataset_name";
  const std::string part = whole_split(keys, is_training ? "train_split" : "eval_split");
  if (keys.has(
          "dataset_path")) {  // As TFDS lays it out: c4/en/3.1.0/c4-train.tfrecord-00000-of-01024
    const Names and_version = split(keys.text(name), ":");
    if (and_version.size() != 2) keys.refuse(name, "add its version, as in c4/en:3.1.0");
    const std::string files = fmt::format("{}-{}.*record-*", split(and_version[0], "/")[0], part);
    return (fs::path(keys.text("dataset_path")) / and_version[0] / and_version[1] / files).string();
  }
  if (!keys.text(name).starts_with("c4/en"))
    keys.refuse("dataset_path", "missing; name the folder in which TFDS has prepared the data");
  keys.translation().note("dataset_path: there is none, so hone takes the same C4 from allenai/c4");
  return "hf://datasets/allenai/c4?subset=en&split=" + part;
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

void add_columns(const Section& keys, Json& config) {
  const Names columns = keys.texts("train_data_columns");
  Json& data = config["data"];
  if (!keys.flag("tokenize_train_data") && (config["task"] == "dpo" || keys.flag("use_sft"))) {
    keys.refuse("tokenize_train_data",
                "prompts and answers must be text; or give hone's own task rows with `input_ids` "
                "and `labels`");
  }
  if (config["task"] == "dpo") {
    if (columns.size() != 2 && columns.size() != 3)
      keys.refuse("train_data_columns", "name the chosen and the rejected, after any prompt");
    data["columns"] = {{"chosen", columns.end()[-2]}, {"rejected", columns.back()}};
    if (columns.size() == 3) data["columns"]["prompt"] = columns[0];
    data["chat"] = false;
    return;
  }
  if (!keys.flag("use_sft")) {
    if (columns.size() != 1) keys.refuse("train_data_columns", "name one column, or set use_sft");
    if (keys.flag("tokenize_train_data")) {
      if (columns[0] != "text") data["columns"] = {{"text", columns[0]}};
    } else if (columns[0] != "input_ids") {
      const auto is_of_name = [](unsigned char c) { return std::isalnum(c) || c == '_'; };
      if (!std::ranges::all_of(columns[0], is_of_name))
        keys.refuse("train_data_columns", "use a name of letters, digits and underscores");
      data["derive"] = {{"input_ids", "{{ " + columns[0] + " }}"}};
    }
    return;
  }
  if (!keys.flag("sft_train_on_completion_only"))
    keys.refuse("sft_train_on_completion_only",
                "hone scores only the answers of a chat; set it to true");
  if (config["task"] == "pretrain") config["task"] = "sft";
  if (columns.size() == 2) {
    data["columns"] = {{"prompt", columns[0]}, {"completion", columns[1]}};
    data["chat"] = true;
  } else if (!keys.is_usual("train_data_columns")) {
    if (columns.size() != 1) keys.refuse("train_data_columns", "name one column or two");
    data["columns"] = {{"messages", columns[0]}};
  }
}

}  // namespace

std::string whole_split(const Section& keys, const char* key) {
  std::string name = keys.text(key);
  if (name.find_first_of("[+") != std::string::npos)
    keys.refuse(key, "hone reads one whole split; name it, and set data.max_rows for a part");
  return name;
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
    if (type != "tfds") keys.list_idle("dataset_path", "only dataset_type tfds reads it");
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

}  // namespace hone::dialects::maxtext
