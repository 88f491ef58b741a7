#include <fmt/args.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <ranges>

#include "hone/base/strings.h"
#include "hone/config/text_file.h"
#include "hone/dialects/maxtext/parts.h"
#include "hone/dialects/rates.h"

namespace hone::dialects::maxtext {
namespace {

// The two texts of the packaged gsm8k_rl.json.
constexpr const char* kInstruction =
    "You are given a problem. Think about the problem and provide your reasoning. Place it between "
    "{reasoning_start_token} and {reasoning_end_token}. Then, provide the final answer (i.e., just "
    "one numerical value) between {solution_start_token} and {solution_end_token}.";
constexpr const char* kFrame =
    "<start_of_turn>user\n{system_prompt}\n\n{question}<end_of_turn>\n<start_of_turn>model";
constexpr std::string_view kQuestionMark = "\x1F";

// As Python's str.format() fills it.
std::string filled(const Section& own, const std::string& text,
                   const std::map<std::string, std::string>& values) {
  fmt::dynamic_format_arg_store<fmt::format_context> named;
  for (const auto& [name, value] : values) named.push_back(fmt::arg(name.c_str(), value));
  try {
    return fmt::vformat(text, named);
  } catch (const fmt::format_error& error) {
    own.refuse("data_template_path",
               fmt::format("{} in `{:.60}`; write a brace that is text twice", error.what(), text));
  }
}

// A Jinja template, in which all that the user wrote is a string.
std::string read_prompt(const Section& own) {
  const fs::path path = expand_home(own.text("data_template_path"));
  Json texts = {{"SYSTEM_PROMPT", kInstruction}, {"TEMPLATE", kFrame}};
  if (std::error_code absent; fs::exists(path, absent) || path.filename() != "gsm8k_rl.json")
    texts = parse_json(read_text_file(path), path.string());
  for (const char* key : {"SYSTEM_PROMPT", "TEMPLATE"}) {
    if (!texts.contains(key) || !texts[key].is_string())
      own.refuse("data_template_path", fmt::format("the file has no text in {}; add one", key));
  }
  std::map<std::string, std::string> tags;
  for (const char* key : {"reasoning_start_token", "reasoning_end_token", "solution_start_token",
                          "solution_end_token"})
    tags[key] = own.text(key);
  const std::string frame = filled(own, texts["TEMPLATE"],
                                   {{"system_prompt", filled(own, texts["SYSTEM_PROMPT"], tags)},
                                    {"question", std::string(kQuestionMark)}});
  Names parts = split(frame, kQuestionMark);
  for (std::string& part : parts) part = fmt::format("{{{{ {} }}}}", dump_json(part));
  return fmt::format(
      "{{% set asked = (extra_info is mapping and extra_info.raw_problem) or problem or prompt or "
      "question %}}"
      "{{% if asked is sequence and asked[0] is mapping %}}"
      "{{% set asked = asked | map(attribute='content') | join('\\n\\n') %}}{{% endif %}}"
      "{{% if asked %}}{}{{% endif %}}",
      fmt::join(parts, "{{ asked }}"));
}

std::string as_pattern(std::string_view text) {
  std::string escaped;
  for (const char c : text) {
    if (std::ispunct(static_cast<unsigned char>(c)) != 0) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

Json read_rewards(const Section& own) {
  if (own.number("reward_white_space_format_match", -1e9) !=
      own.number("reward_exact_answer", -1e9))
    own.refuse("reward_white_space_format_match", "hone needs it equal to reward_exact_answer");
  const std::string start = own.text("solution_start_token");
  const std::string end = own.text("solution_end_token");
  const std::string layout = fmt::format(
      "(?s){}.*?{}.*?{}.+?{}",
      own.flag("reasoning_start_token_in_prompt") ? ""
                                                  : as_pattern(own.text("reasoning_start_token")),
      as_pattern(own.text("reasoning_end_token")), as_pattern(start), as_pattern(end));
  own.translation().note(
      "the reward for the answer compares numbers and fractions by value and other answers as "
      "text, while MaxText also compares formulas by math_verify");
  return {{{"name", "math"},
           {"tags", {start, end}},
           {"weight", own.number("reward_exact_answer", -1e9)}},
          {{"name", "regex"},
           {"pattern", layout},
           {"weight", own.number("reward_exact_format_match", -1e9)}}};
}

Json read_objective(const Section& keys, const Section& own) {
  const Section rl = own.section("rl", "rl");
  const std::map<std::string, std::string> averages = {{"sequence-mean-token-mean", "sequence"},
                                                       {"token-mean", "token"},
                                                       {"sequence-mean-token-scale", "constant"}};
  const auto modes = std::views::keys(averages);
  const int64_t length =
      keys.integer("max_target_length", 2) - own.integer("max_prefill_predict_length", 1);
  if (length < 1) own.refuse("max_prefill_predict_length", "make it less than max_target_length");
  const double top_p = own.number("decode_sampling_nucleus_p", -1);
  Json native = {
      {"num_generations", rl.integer("num_generations", 2)},
      {"num_iterations", rl.integer("num_iterations", 1)},
      {"beta", rl.number("grpo_beta")},
      {"epsilon", rl.number("grpo_epsilon")},
      {"ratio", rl.word("loss_algo", {"grpo", "gspo-token"}) == "grpo" ? "token" : "sequence"},
      {"average", averages.at(rl.word("loss_agg_mode", {modes.begin(), modes.end()}))},
      {"kl", "plain"},
      {"advantage_eps", 1e-6},
      {"max_new_tokens", length},
      {"temperature", own.number("decode_sampling_temperature")},
      {"top_k", std::max<int64_t>(own.integer("decode_sampling_top_k", -1), 0)},
      {"top_p", top_p > 0 ? top_p : 1}};
  if (own.has("stop_strings")) native["stop"] = own.texts("stop_strings");
  if (own.translation().overridden("grpo.rewards") == nullptr)
    native["rewards"] = read_rewards(own);
  return native;
}

Json source_of(const Section& keys, const Section& own, bool is_training) {
  if (const char* files = is_training ? "hf_train_files" : "hf_eval_files"; keys.has(files))
    return keys.texts(files);
  std::string name =
      own.text(is_training || !own.has("eval_dataset_name") ? "dataset_name" : "eval_dataset_name");
  std::error_code absent;
  if (fs::is_regular_file(name, absent)) return name;
  const bool is_local = fs::is_directory(name, absent);
  // The usual subset is that of the usual data set.
  const bool has_subset = own.has("hf_subset") && (!is_local || own.text("hf_subset") != "main" ||
                                                   fs::exists(fs::path(name) / "main", absent));
  return fmt::format("{}{}?split={}{}", is_local ? "" : "hf://datasets/", name,
                     whole_split(own, is_training ? "train_split" : "eval_split"),
                     has_subset ? "&subset=" + own.text("hf_subset") : "");
}

void add_evaluation(const Section& keys, const Section& own, Json& config) {
  Json& data = config["data"];
  const int64_t batches = own.integer("num_test_batches");
  if (batches == 0) return;
  const Names without_test_split = {"nvidia/OpenMathInstruct-2", "nvidia/OpenMathReasoning",
                                    "open-r1/OpenR1-Math-220k", "bethgelab/CuratedThoughts"};
  const std::string name = own.text("dataset_name");
  if (name == own.text("eval_dataset_name") && std::ranges::count(without_test_split, name) > 0) {
    data["eval_fraction"] = 0.05;
  } else {
    data["eval"] = source_of(keys, own, false);
  }
  const int64_t size = own.integer("eval_batch_size", -1);
  data["max_eval_rows"] = batches * (size > 0 ? size : own.integer("batch_size", 1));
  config["grpo"]["eval_samples"] = own.integer("num_eval_passes", 1);
  if (keys.integer("eval_interval", -1) > 0)
    config["train"]["eval_every"] = keys.integer("eval_interval");
}

}  // namespace

void add_rl(const Section& keys, const Section& own, Json& config) {
  config["grpo"] = read_objective(keys, own);
  const int64_t size = own.integer("batch_size", 1);
  const int64_t epochs = keys.integer("num_epoch", 1);
  const double batches = own.integer("num_batches", 1) * own.number("train_fraction");
  const auto steps =
      static_cast<int64_t>(batches * epochs * config["grpo"]["num_iterations"].get<int64_t>());
  if (steps < 1) own.refuse("train_fraction", "leaves no batch; raise it");
  config["train"]["steps"] = steps;
  config["data"] = {{"train", source_of(keys, own, true)},
                    {"derive", {{"prompt", read_prompt(own)}}},
                    {"chat", true},
                    {"batch_size", size},
                    {"max_length", own.integer("max_prefill_predict_length") + 1},
                    {"drop_last", true},
                    {"seed", keys.integer("data_shuffle_seed")}};
  if (epochs > 1) config["data"]["max_rows"] = static_cast<int64_t>(batches * size);
  add_evaluation(keys, own, config);
  add_tokenizer(keys, config);

  config["optimizer"] = {{"name", "adamw"},
                         {"betas", {keys.number("adam_b1"), keys.number("adam_b2")}},
                         {"eps", 1e-8},
                         {"weight_decay", keys.number("adam_weight_decay")},
                         {"decay_norms_and_biases", true},
                         {"max_grad_norm", keys.number("gradient_clipping_threshold")}};
  const int64_t stated = keys.integer("learning_rate_schedule_steps", -1);
  set_rates(config, warmup_and_cosine(keys, stated > 0 ? stated : steps, 0));
  if (keys.flag("enable_tensorboard")) config["loggers"] = {"progress", "tensorboard"};
  for (const std::string& key :
       split("steps per_device_batch_size gradient_accumulation_steps opt_type adam_eps adamw_mask "
             "lr_schedule_type learning_rate_final_fraction dataset_type hf_path hf_name packing "
             "train_data_columns grain_train_files gcs_metrics metrics_file log_period",
             " "))
    keys.list_idle(key, "MaxText's RL does not read it");
}

}  // namespace hone::dialects::maxtext
