#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/dialects/axolotl/parts.h"
#include "hone/dialects/transformers/trainer.h"

namespace hone::dialects {
namespace {

// The prompt of the Alpaca data set, which models that were tuned on it expect word for word.
constexpr const char* kAlpacaWithInput =
    "Below is an instruction that describes a task, paired with an input that provides further "
    "context. Write a response that appropriately completes the request.\n\n### "
    "Instruction:\n{instruction}\n\n### Input:\n{input}\n\n### Response:\n";
constexpr const char* kAlpacaAlone =
    "Below is an instruction that describes a task. Write a response that appropriately completes "
    "the request.\n\n### Instruction:\n{instruction}\n\n### Response:\n";
constexpr const char* kChatMl =
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}{% "
    "endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

// From a format of Python's to Jinja. `values` has Jinja for each name in braces.
std::string format_as_jinja(std::string_view format, const Named<std::string>& values) {
  std::string jinja;
  std::string text;
  while (!format.empty()) {
    const auto value = std::ranges::find_if(
        values, [&](const auto& named) { return format.starts_with("{" + named.first + "}"); });
    if (value != values.end()) {
      jinja += jinja_text(std::exchange(text, "")) + value->second;
      format.remove_prefix(value->first.size() + 2);
    } else {
      text += format[0];
      format.remove_prefix(format.starts_with("{{") || format.starts_with("}}") ? 2 : 1);
    }
  }
  return jinja + jinja_text(text);
}

Json instruction_rows(const std::string& start, const std::string& with_input,
                      const std::string& alone, const Names& columns) {
  const Named<std::string> values = {{"instruction", "{{ " + columns[0] + " }}"},
                                     {"input", "{{ " + columns[1] + " }}"}};
  const std::string prompt =
      fmt::format("{}{{% if {} %}}{}{{% else %}}{}{{% endif %}}", start, columns[1],
                  format_as_jinja(with_input, values), format_as_jinja(alone, values));
  return {{"derive", {{"request", prompt}}},
          {"columns", {{"prompt", "request"}, {"completion", columns[2]}}}};
}

Json own_format_rows(const Section& type) {
  const auto column = [&](const char* key) { return jinja_name(type.text(key), type, key); };
  const std::string system = column("field_system");
  const std::string own =
      format_as_jinja(type.text("system_format"), {{"system", "{{ " + system + " }}"}});
  const std::string usual =
      type.has("system_prompt")
          ? format_as_jinja(type.text("system_format"),
                            {{"system", jinja_text(type.text("system_prompt"))}})
          : "";
  return instruction_rows(
      fmt::format("{{% if {} %}}{}{{% else %}}{}{{% endif %}}", system, own, usual),
      type.text("format"), type.text("no_input_format"),
      {column("field_instruction"), column("field_input"), type.text("field_output")});
}

void check_message_fields(const Section& entry) {
  entry.word("message_field_role", {"role", "from"});
  entry.word("message_field_content", {"content", "value", "text"});
  for (const Node& mapping : entry.get("message_property_mappings").children) {
    const bool is_known =
        mapping.key == mapping.text || (mapping.key == "role" && mapping.text == "from") ||
        (mapping.key == "content" && (mapping.text == "value" || mapping.text == "text"));
    if (!is_known)
      entry.refuse(
          "message_property_mappings",
          "hone reads `role` or `from`, and `content`, `value` or `text`; rename the others");
  }
}

void note_own_template(const Section& entry) {
  entry.translation().note("{}: hone writes the rows with the run's chat template",
                           entry.name_of("type"));
}

// Each part is plain text in a format of the user's. `answers` are the parts after the prompt.
Json own_answer_rows(const Section& entry, const Names& answers) {
  const Section type = entry.section("type", "type under rl");
  const auto cell = [&](const std::string& part) {
    const std::string key = "field_" + part;
    return std::pair{part, "{{ " + jinja_name(type.text(key), type, key) + " }}"};
  };
  Json data = {{"chat", false}, {"select_columns", {"prompt"}}};
  data["derive"]["prompt"] =
      format_as_jinja(type.text("prompt_format"), {cell("prompt"), cell("system")});
  data["columns"]["prompt"] = "prompt";
  for (const std::string& part : answers) {
    const bool is_bare = type.is_usual(part + "_format");
    data["columns"][part] = is_bare ? type.text("field_" + part) : part;
    if (!is_bare) data["derive"][part] = format_as_jinja(type.text(part + "_format"), {cell(part)});
  }
  if (answers.size() == 1) data["columns"]["label"] = type.text("field_label");
  return data;
}

Json pair_rows(const Section& entry) {
  if (entry.get("type").is_map()) return own_answer_rows(entry, {"chosen", "rejected"});
  const std::string type = entry.word(
      "type", {"chat_template", "chat_template.default", "chat_template.argilla",
               "chat_template.argilla_chat", "chatml.intel", "chatml.ultra", "chatml.prompt_pairs",
               "llama3.intel", "llama3.ultra", "llama3.prompt_pairs"});
  Json data = {
      {"chat", true},
      {"columns",
       {{"chosen", entry.text("field_chosen")}, {"rejected", entry.text("field_rejected")}}}};
  if (!entry.is_usual("field_messages")) data["columns"]["messages"] = entry.text("field_messages");
  if (type.starts_with("chat_template")) {
    // Only the other types read a column `system`.
    data["select_columns"] = Names{entry.text("field_messages")};
  } else {
    note_own_template(entry);
  }
  return data;
}

// Beside the template, a type of KTO's names the column of prompts.
Json judged_rows(const Section& entry) {
  if (entry.get("type").is_map()) return own_answer_rows(entry, {"completion"});
  const std::string type =
      entry.word("type", {"chatml.argilla", "chatml.argilla_chat", "chatml.intel", "chatml.ultra",
                          "chatml.prompt_pairs", "llama3.argilla", "llama3.argilla_chat",
                          "llama3.intel", "llama3.ultra", "llama3.prompt_pairs"});
  note_own_template(entry);
  if (type.ends_with("argilla_chat")) {
    entry.translation().note(
        "{}: in a longer chat hone scores the last reply, and Axolotl the first",
        entry.name_of("type"));
    return {{"columns", {{"messages", "completion"}, {"label", "label"}}},
            {"select_columns", {"completion"}}};
  }
  const char* prompt = type.ends_with("argilla") ? "instruction" : "prompt";
  if (type.ends_with("intel")) prompt = "question";
  return {{"chat", true},
          {"columns", {{"prompt", prompt}, {"completion", "completion"}, {"label", "label"}}},
          {"select_columns", {"system"}}};
}

// The keys of `data` that read the rows of one entry.
Json rows_of_entry(const Section& entry, const std::string& task) {
  check_message_fields(entry);
  if (task == "dpo") return pair_rows(entry);
  if (task == "kto") return judged_rows(entry);
  if (task == "reward") {
    entry.word("type", {"bradley_terry.chat_template"});
    return {{"chat", true},
            {"columns", {{"prompt", "input"}, {"chosen", "chosen"}, {"rejected", "rejected"}}},
            {"select_columns", {"system"}}};
  }
  if (entry.get("type").is_map()) return own_format_rows(entry.section("type", "type"));
  if (!entry.has("type") && task != "pretrain") return Json::object();  // Ready tokens.
  const std::string type =
      entry.has("type") ? entry.word("type", {"alpaca", "chat_template", "completion", "pretrain"})
                        : "pretrain";
  if (type == "alpaca")
    return instruction_rows("", kAlpacaWithInput, kAlpacaAlone, {"instruction", "input", "output"});
  if (type == "chat_template") return {{"columns", {{"messages", entry.text("field_messages")}}}};
  return {{"columns", {{"text", entry.text(entry.has("text_column") ? "text_column" : "field")}}}};
}

// Calls `take` with each entry of a list of data sets. `rows` is how all of them are read.
void read_datasets(const Section& keys, const char* key, const std::string& task,
                   std::optional<Json>& rows,
                   const std::function<void(const Section&, const HubDataset&)>& take) {
  std::vector<Node> entries = keys.items(key);
  for (size_t i = 0; i < entries.size(); ++i) {
    if (entries[i].is_scalar())
      entries[i] = node_of({{"path", entries[i].text}}, entries[i].origin);
    std::erase_if(entries[i].children, [](const Node& it) { return it.is_null(); });
    const Section entry(keys.translation(), entries[i], fmt::format("{}[{}].", key, i), "datasets");
    const Json own = rows_of_entry(entry, task);
    if (rows.value_or(own) != own)
      entry.refuse(
          "type",
          "hone reads all data sets of a run in one way; give them the same type and fields");
    rows = own;
    take(entry, {entry.text("path"), entry.text("name"), entry.text("split"),
                 entry.texts("data_files"), entry.text("revision")});
  }
}

Json axolotl_tokenizer(const Section& keys) {
  Translation& translation = keys.translation();
  const Section special = keys.section("special_tokens", "special_tokens");
  Names tokens = keys.texts("tokens");
  const auto add = [&](const Names& more) {
    std::ranges::copy_if(more, std::back_inserter(tokens), [&](const std::string& token) {
      return std::ranges::count(tokens, token) == 0;
    });
  };
  add(special.texts("additional_special_tokens"));
  Json tokenizer = Json::object();
  const std::string name = keys.text("chat_template");
  if (keys.has("chat_template_jinja") || name == "chatml") {
    tokenizer["chat_template"] =
        keys.has("chat_template_jinja") ? keys.text("chat_template_jinja") : kChatMl;
    for (const char* key : {"bos_token", "eos_token"}) add(special.texts(key));
  } else if (!name.starts_with("tokenizer_default")) {
    translation.note(
        "chat_template: hone uses the model's own in place of `{:.60}`; tokenizer.chat_template "
        "names another",
        name);
  }
  if (special.has("bos_token") || special.has("eos_token") || special.has("unk_token"))
    translation.note(
        "special_tokens: the tokenizer keeps its own BOS and EOS, and a reply ends with the "
        "template's token");
  if (keys.has("tokenizer_config")) tokenizer["source"] = keys.text("tokenizer_config");
  if (!tokens.empty()) tokenizer["special_tokens"] = tokens;
  return tokenizer;
}

}  // namespace

void add_axolotl_data(Json& config, const Section& keys) {
  const std::string task = config["task"];
  Json data = Json::object();
  std::optional<Json> rows;
  read_datasets(keys, task == "pretrain" ? "pretraining_dataset" : "datasets", task, rows,
                [&](const Section& entry, const HubDataset& dataset) {
                  for (Json& source : sources_of(dataset, entry, "split"))
                    data["train"].push_back(std::move(source));
                });
  if (!rows && keys.translation().overridden("data.train") == nullptr)
    keys.refuse("datasets", "missing; list a data set with its `path` and `type`");
  read_datasets(keys, "test_datasets", task, rows,
                [&](const Section& entry, const HubDataset& dataset) {
                  for (const std::string& path : evaluation_sources_of(dataset, entry, "split"))
                    data["eval"].push_back(path);
                });
  data.update(rows.value_or(Json::object()));
  if (keys.number("val_set_size") >= 1)
    keys.refuse("val_set_size", "hone holds out a share of the rows; use a number below 1");
  if (keys.number("val_set_size") > 0) data["eval_fraction"] = keys.number("val_set_size");
  data["max_length"] = keys.integer("sequence_len", 2);
  // Axolotl splits a long text into several rows, which hone does when it packs.
  const bool is_text = data.contains("columns") && data["columns"].contains("text");
  const bool packs = scores_tokens(task) && (keys.flag("sample_packing") || is_text);
  if (is_text && !keys.flag("sample_packing"))
    keys.translation().note("sample_packing: hone packs plain text, so that none of it is cut");
  data["pack"] = packs;
  if (!is_text)
    data["overlong"] =
        keys.word("excess_length_strategy", {"drop", "truncate"}) == "drop" ? "drop" : "cut";
  if (keys.flag("curriculum_sampling")) data["shuffle"] = false;
  if (keys.flag("curriculum_sampling") && keys.flag("shuffle_merged_datasets") &&
      data["train"].size() > 1)
    keys.translation().note("curriculum_sampling: hone takes the data sets one after another");
  if (keys.has("default_system_message")) data["system"] = keys.text("default_system_message");
  if (keys.has("chat_template_kwargs"))
    data["chat_template_kwargs"] = json_of(keys.get("chat_template_kwargs"));
  config["data"] = std::move(data);
  config["tokenizer"] = axolotl_tokenizer(keys);
}

}  // namespace hone::dialects
