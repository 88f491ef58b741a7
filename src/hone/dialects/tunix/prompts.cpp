#include <fmt/ranges.h>

#include "hone/config/data.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects::tunix {
namespace {

constexpr int64_t kGsm8kRows = 7473;

// Tunix's to the letter, since a model that was tuned on it expects it.
constexpr const char* kMathInstruction =
    "You are given a problem. Think about the problem and provide your reasoning. Place it between "
    "<reasoning> and </reasoning>. Then, provide the final answer (i.e., just one numerical value) "
    "between <answer> and </answer>.";
constexpr const char* kMathAnswer =
    "{% if answer is string and '####' in answer %}"
    "{{ answer.split('####')[1].strip().replace(',', '') }}{% endif %}";

// `module`, `module:function` or `module:function(arguments)`, whose own beat data_config's.
std::string call_of_module(const Section& keys) {
  std::string call = keys.text("data_module");
  if (call.find(':') == std::string::npos) call += ":create_dataset";
  if (!call.ends_with(')')) call += "()";
  if (Source::colon_of_call(call) == std::string::npos)
    keys.refuse("data_module", "write MODULE, MODULE:FUNCTION or MODULE:FUNCTION(ARGUMENTS)");
  const size_t start = call.find('(') + 1;
  const std::string own = call.substr(start, call.size() - 1 - start);
  Names arguments;
  if (!trim(own).empty()) arguments.push_back(own.substr(0, own.find_last_not_of(", ") + 1));
  for (const Node& key : keys.get("data_config").children) {
    const auto is_given = [&](const char* before) {
      return ("," + own).find(before + key.key + "=") != std::string::npos;
    };
    if (!is_given(",") && !is_given(" "))
      arguments.push_back(fmt::format("{}={}", key.key, dump_json(json_of(key))));
  }
  return fmt::format("{}{})", call.substr(0, start), fmt::join(arguments, ", "));
}

void add_module(const Section& keys, Json& data) {
  data["train"] = Json::array({call_of_module(keys)});
  const bool is_chat = keys.flag("apply_chat_template_to_dataset");
  data["chat"] = is_chat;
  data["columns"]["prompt"] =
      is_chat && keys.is_usual("prompt_key") ? "prompt" : keys.text("prompt_key");
}

std::optional<int64_t> add_source(const Section& keys, Json& data) {
  if (keys.has("data_config")) keys.list_idle("data_config", "only a data_module reads it");
  if (!keys.is_usual("prompt_key")) data["columns"]["prompt"] = keys.text("prompt_key");
  const bool is_replaced = keys.translation().overridden("data.train") != nullptr;
  if (!keys.has("data_source") && is_replaced) return std::nullopt;
  const std::string source = keys.word("data_source", {"tfds", "huggingface", "local"});
  const std::string name = keys.text("dataset_name");
  if (source == "local") {
    data["train"] = keys.text("data_directory");
  } else if (source == "huggingface" && name != "gsm8k") {
    const Names parts = split(name, ":");
    data["train"] = "hf://datasets/" + parts[0] + (parts.size() > 1 ? "?subset=" + parts[1] : "");
  } else if (!is_replaced) {
    keys.word("dataset_name", {"gsm8k"});
    data["train"] = "hf://datasets/openai/gsm8k?subset=main";
  }
  if (keys.flag("apply_chat_template_to_dataset") && !keys.flag("verl_compatible")) {
    data["derive"] = {{"answer", kMathAnswer}};
    if (source == "tfds") {
      data["derive"]["prompt"] = fmt::format(
          "{{% if question %}}<start_of_turn>user\n{}\n\n{{{{ question "
          "}}}}<end_of_turn>\n<start_of_turn>model{{% endif %}}",
          kMathInstruction);
    } else {
      data.update({{"chat", true}, {"system", kMathInstruction}});
    }
  }
  // Without this, Tunix compares a number with the whole worked solution, and never rewards one.
  if (name.find("gsm8k") != std::string::npos && !keys.flag("verl_compatible"))
    data["derive"]["answer"] = kMathAnswer;
  return source != "local" && name.find("gsm8k") != std::string::npos ? std::optional(kGsm8kRows)
                                                                      : std::nullopt;
}

}  // namespace

std::optional<int64_t> add_prompts(const Section& keys, bool is_agentic, Json& data) {
  std::optional<int64_t> rows;
  if (keys.has("data_module")) {
    add_module(keys, data);
  } else {
    rows = add_source(keys, data);
  }
  if (is_agentic) data["chat"] = true;
  return rows;
}

}  // namespace hone::dialects::tunix
