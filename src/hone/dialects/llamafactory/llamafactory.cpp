#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/dialects/dialects.h"
#include "hone/dialects/transformers/trainer.h"

namespace hone::dialects {
namespace {

// A list may be one text with commas.
Names comma_list(const Section& keys, std::string_view key) {
  Names all;
  for (const std::string& text : keys.texts(key)) {
    for (const std::string& part : split(text, ",")) all.emplace_back(trim(part));
  }
  return all;
}

Json factory_model(const Section& keys) {
  Json model = {{"source", model_source(keys, "model_name_or_path", "model_revision")}};
  if (comma_list(keys, "adapter_name_or_path").size() > 1)
    keys.refuse("adapter_name_or_path", "hone goes on from one adapter; merge the others first");
  if (keys.has("adapter_name_or_path")) model["source"] = keys.text("adapter_name_or_path");
  if (keys.has("quantization_bit")) {
    keys.word("quantization_method", {"bnb", "bitsandbytes"});
    model["quantize"] = keys.word("quantization_bit", {"4", "8"}) == "4" ? "nf4" : "int8";
  }
  if (keys.word("finetuning_type", {"lora", "full"}) == "full") return model;
  const int64_t rank = keys.integer("lora_rank", 1);
  const Names targets = comma_list(keys, "lora_target");
  model["lora"] = {
      {"rank", rank},
      {"alpha", keys.has("lora_alpha") ? keys.number("lora_alpha") : 2.0 * rank},
      {"dropout", keys.number("lora_dropout")},
      {"rslora", keys.flag("use_rslora")},
      {"dora", keys.flag("use_dora")},
      {"targets", targets == Names{"all"} ? Json(LoraTargets::kAllLinear) : Json(targets)},
      {"experts", false},
      {"modules_to_save", comma_list(keys, "additional_target")}};
  return model;
}

// data.columns, data.derive and data.select_columns for the rows of one entry of dataset_info.json.
Json factory_columns(const Section& entry, const std::string& stage, bool masks_history) {
  const Section columns = entry.section("columns", "columns");
  const Section tags = entry.section("tags", "tags");
  tags.word("role_tag", {"from", "role"});
  tags.word("content_tag", {"value", "content", "text"});
  tags.word("user_tag", {"human", "user", "prompter"});
  tags.word("assistant_tag", {"gpt", "assistant", "chatgpt", "model", "bot", "ai"});
  tags.word("system_tag", {"system", "developer"});
  tags.word("observation_tag", {"observation", "tool", "function", "tool_response"});
  tags.word("function_tag", {"function_call", "tool_call"});
  const bool is_pair = stage == "dpo" || stage == "rm";
  if (entry.flag("ranking") != is_pair)
    entry.refuse("ranking", "it must be true for the stages dpo and rm, and only for those");
  if (columns.has("kto_tag") != (stage == "kto"))
    columns.refuse("kto_tag", "it must name a column for the stage kto, and only for that");
  if (stage == "pt") return {{"columns", {{"text", columns.text("prompt")}}}};

  Json data = Json::object();
  if (stage == "kto") data["columns"]["label"] = columns.text("kto_tag");
  if (is_pair) {
    for (const char* side : {"chosen", "rejected"}) data["columns"][side] = columns.text(side);
  }
  std::string system =
      columns.has("system") ? jinja_name(columns.text("system"), columns, "system") : "";
  if (entry.word("formatting", {"alpaca", "sharegpt"}) == "sharegpt") {
    if (masks_history && stage == "sft")
      entry.refuse("formatting",
                   "under mask_history, hone cannot learn only a chat's last reply; give the "
                   "others `weight: 0` instead");
    data["columns"]["messages"] = columns.text("messages");
    data["select_columns"].push_back(columns.text("messages"));
    if (!system.empty()) {  // A chat's own comes first.
      system = fmt::format("({0} and {0}[0]['{1}'] != '{2}') and {3} or ''",
                           jinja_name(columns.text("messages"), columns, "messages"),
                           tags.text("role_tag"), tags.text("system_tag"), system);
    }
  } else {
    data["columns"]["prompt"] = "request";
    data["select_columns"].push_back("request");
    if (columns.has("history"))
      data["select_columns"].push_back(columns.word("history", {"history"}));
    if (columns.has("history") && !masks_history && stage == "sft")
      columns.refuse(
          "history",
          "hone does not learn its replies; set mask_history: true, or write the rows as chats");
    // LLaMA-Factory joins the two with one line break.
    const std::string prompt = jinja_name(columns.text("prompt"), columns, "prompt");
    const std::string query =
        columns.has("query") ? jinja_name(columns.text("query"), columns, "query") : "none";
    data["derive"]["request"] = fmt::format(
        "{{{{ {0} }}}}{{% if {1} %}}{{% if {0} %}}{2}{{% endif %}}{{{{ {1} }}}}{{% endif %}}",
        prompt, query, jinja_text("\n"));
    if (!is_pair) data["columns"]["completion"] = columns.text("response");
  }
  if (columns.has("tools")) data["select_columns"].push_back(columns.word("tools", {"tools"}));
  if (!system.empty()) data["derive"]["system"] = "{{ " + system + " }}";
  return data;
}

// The data sets that a config names, which dataset_info.json describes.
class FactoryData {
 public:
  FactoryData(const Section& keys, std::string stage)
      : keys_(keys), stage_(std::move(stage)), folder_(keys.text("dataset_dir")) {}

  Json read() {
    Json data = Json::object();
    // The keys of `data` serve the evaluation, or else the first set.
    std::optional<Json> shared;
    for (const std::string& name : comma_list(keys_, "eval_dataset")) {
      const Section entry = entry_of(name, "eval_dataset");
      const Json columns = columns_of(entry);
      if (shared.value_or(columns) != columns)
        keys_.refuse("eval_dataset",
                     "hone reads these sets in one way; give them the same columns");
      shared = columns;
      for (const std::string& path : evaluation_sources_of(dataset_of(entry), entry, "split"))
        data["eval"].push_back(path);
    }
    for (const std::string& name : comma_list(keys_, "dataset")) {
      const Section entry = entry_of(name, "dataset");
      const Json columns = columns_of(entry);
      if (!shared) shared = columns;
      const Section& limit = entry.has("num_samples") ? entry : keys_;
      const char* key = entry.has("num_samples") ? "num_samples" : "max_samples";
      for (Json& source : sources_of(dataset_of(entry), entry, "split")) {
        if (limit.has(key)) source["take"] = limit.integer(key, 1);
        if (columns != *shared) source.update(columns);
        data["train"].push_back(std::move(source));
      }
    }
    if (data.contains("eval") && keys_.has("max_samples"))
      data["max_eval_rows"] = keys_.integer("max_samples", 1);
    data.update(shared.value_or(Json::object()));
    return data;
  }

 private:
  Section entry_of(const std::string& name, std::string_view key) {
    const fs::path file = folder_ / "dataset_info.json";
    if (!info_ && !fs::exists(file))
      keys_.refuse("dataset_dir", fmt::format("{} does not exist; run hone in LLaMA-Factory's "
                                              "folder, name the folder, or set data.train",
                                              file.string()));
    if (!info_) info_ = read_json_object(file);
    if (!info_->contains(name))
      keys_.refuse(key, fmt::format("{} has no `{:.60}`; add it there", file.string(), name));
    return {keys_.translation(), node_of((*info_)[name], file.string()), name + ".",
            "dataset_info.json"};
  }

  Json columns_of(const Section& entry) const {
    return factory_columns(entry, stage_, keys_.flag("mask_history"));
  }

  HubDataset dataset_of(const Section& entry) const {
    if (!entry.has("hf_hub_url")) {
      if (!entry.has("file_name"))
        entry.refuse("file_name", "missing; name a file, or set hf_hub_url");
      return {.path = "json", .files = {(folder_ / entry.text("file_name")).string()}};
    }
    return {entry.text("hf_hub_url"), entry.text("subset"), entry.text("split"),
            entry.texts("folder")};
  }

  const Section& keys_;
  std::string stage_;
  fs::path folder_;
  std::optional<Json> info_;
};

void add_factory_rows(Json& config, const Section& keys, const std::string& stage) {
  Translation& translation = keys.translation();
  Json& data = config["data"];
  if (translation.overridden("data.train") == nullptr) {
    if (!keys.has("dataset")) keys.refuse("dataset", "missing; name an entry of dataset_info.json");
    data = FactoryData(keys, stage).read();
  }
  data["max_length"] = keys.integer("cutoff_len", 2);
  if (keys.number("val_size") >= 1)
    keys.refuse("val_size", "hone holds out a share of the rows; use a number below 1");
  if (keys.number("val_size") > 0) data["eval_fraction"] = keys.number("val_size");
  if (keys.flag("disable_shuffling")) data["shuffle"] = false;
  if ((stage == "sft" || stage == "pt") &&
      (keys.flag("neat_packing") || (keys.has("packing") ? keys.flag("packing") : stage == "pt")))
    data.update({{"pack", true}, {"isolate_documents", keys.flag("neat_packing")}});
  if (stage == "pt") {
    data.emplace("pack", false);
    return;
  }
  const std::string name = keys.text("template");
  if ((name == "default" || name == "alpaca" || name == "empty" || name == "vicuna") &&
      translation.overridden("tokenizer.chat_template") == nullptr)
    keys.refuse(
        "template",
        "hone uses a model's own chat template, and lacks this one; set tokenizer.chat_template");
  translation.note("template: hone uses the model's own chat template; `hone data` shows the rows");
  translation.note(
      "cutoff_len: hone cuts a long row at its end, and drops it if no answer is left, where "
      "LLaMA-Factory shortens both the prompt and the answer");
  data["chat"] = true;
  if (keys.has("default_system")) data["system"] = keys.text("default_system");
  if (keys.has("enable_thinking"))
    data["chat_template_kwargs"]["enable_thinking"] = keys.flag("enable_thinking");
}

void add_factory_objective(Json& config, const Section& keys, const std::string& stage) {
  Translation& translation = keys.translation();
  config["task"] = stage == "pt" ? "pretrain" : stage;
  if (stage == "rm") {
    config["task"] = "reward";
    translation.note("stage: the score's head starts at zero, and is saved as transformers' own");
  }
  if (stage == "kto") {
    config["kto"] = {{"beta", keys.number("pref_beta")},
                     {"desirable_weight", keys.number("kto_chosen_weight")},
                     {"undesirable_weight", keys.number("kto_rejected_weight")}};
  } else {
    for (const char* key : {"kto_chosen_weight", "kto_rejected_weight"})
      keys.list_idle(key, "only the stage kto reads it");
  }
  const std::string loss =
      stage == "dpo" ? keys.word("pref_loss", {"sigmoid", "hinge", "ipo", "orpo", "simpo"}) : "";
  if (stage == "dpo") config["dpo"] = {{"loss", loss}, {"beta", keys.number("pref_beta")}};
  if (loss == "sigmoid") config["dpo"]["label_smoothing"] = keys.number("dpo_label_smoothing");
  if (loss == "simpo") config["dpo"]["margin"] = keys.number("simpo_gamma");
  if (loss != "simpo") keys.list_idle("simpo_gamma", "only the loss `simpo` reads it");
  if (loss == "orpo")
    translation.note("pref_loss: as in TRL, hone's ORPO also learns the prompt's tokens");
}

}  // namespace

void translate_llamafactory(Translation& translation) {
  Names words = translation.words();
  if (!words.empty() && words[0] == "train") words.erase(words.begin());
  Node map = read_arguments(std::move(words), "llamafactory", /*keeps_nulls=*/false);
  const Section training = take_training_arguments(translation, map);
  const Section keys(translation, map, "", "the config");
  const std::string stage = keys.word("stage", {"sft", "pt", "dpo", "kto", "rm"});
  Json config = {{"model", factory_model(keys)}};
  add_factory_objective(config, keys, stage);
  config["tokenizer"]["special_tokens"] = comma_list(keys, "add_special_tokens");
  add_factory_rows(config, keys, stage);
  add_training_arguments(config, training);
  if (keys.flag("pure_bf16")) config["train"]["precision"] = translation.bfloat16("pure_bf16");
  if (keys.has("loraplus_lr_ratio"))
    config["optimizer"]["groups"].push_back(
        {{"parameters", {"lora_B"}}, {"rate_factor", keys.number("loraplus_lr_ratio")}});
  if (keys.has("early_stopping_steps"))
    config["callbacks"].push_back(
        {{"name", "early_stopping"}, {"patience", keys.integer("early_stopping_steps", 1)}});
  translation.add_run(std::move(config), map.origin);
}

}  // namespace hone::dialects
