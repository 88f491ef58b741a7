#include <algorithm>
#include <map>
#include <ranges>

#include "hone/dialects/tunix/parts.h"

// grpo_main and ppo_main.
namespace hone::dialects::tunix {
namespace {

int64_t count_rollouts(const Section& keys, const Section& training, std::optional<int64_t> rows,
                       Json& data) {
  const int64_t size = keys.integer("batch_size", 1);
  const double stated_fraction = keys.has("train_fraction") ? keys.number("train_fraction") : 0;
  const double fraction = stated_fraction > 0 && stated_fraction <= 1 ? stated_fraction : 0.8;
  const int64_t stated = training.has("max_steps") ? training.integer("max_steps") : 0;
  int64_t batches = keys.has("num_batches") ? keys.integer("num_batches") : 0;
  if (batches == 0 && !rows) {
    if (stated == 0 || fraction < 1)
      keys.refuse("num_batches",
                  "hone does not count this data's rows before it plans; give their number");
    return stated;
  }
  if (batches == 0) batches = *rows / size;
  data["max_rows"] = std::max<int64_t>(
      std::min(static_cast<double>(batches) * size, static_cast<double>(rows.value_or(1L << 40))) *
          fraction,
      1);
  const double epochs =
      keys.has("num_train_epochs") ? std::max(keys.number("num_train_epochs"), 1.0) : 1;
  const auto most = static_cast<int64_t>(std::min(batches * epochs * fraction, 0x1p40));
  if (stated > most || most == 0) {
    training.refuse("max_steps",
                    fmt::format("is more than the {} steps that num_batches, num_train_epochs and "
                                "train_fraction give; lower it",
                                most));
  }
  return stated > 0 ? stated : most;
}

// Tunix's own reward files are built in.
Json read_rewards(const Section& keys) {
  Json rewards = Json::array();
  for (std::string name : keys.texts("reward_functions")) {
    if (!name.ends_with(".py")) {
      std::ranges::replace(name, '.', '/');
      name += ".py";
    }
    const std::string stem = fs::path(name).stem().string();
    if (name.find("cli/reward_fn/") != std::string::npos &&
        (stem == "gsm8k" || stem == "gsm8k_verl")) {
      rewards.push_back(stem);
    } else {
      rewards.push_back({{"name", keys.flag("verl_compatible") ? name + ":compute_score" : name},
                         {"as_messages", false}});
    }
  }
  return rewards;
}

// The keys that GRPO and PPO share.
Json read_sampling(const Section& keys, const Section& algorithm, const Section& rollout) {
  const char* length =
      rollout.has("max_tokens_to_generate") ? "max_tokens_to_generate" : "total_generation_steps";
  Json native = {
      {"rewards", read_rewards(keys)},
      {"num_iterations", algorithm.integer("num_iterations", 1)},
      {"beta", algorithm.has("beta") ? algorithm.number("beta") : 0},
      {"epsilon", algorithm.number("epsilon")},
      {"max_new_tokens", rollout.integer(length, 1)},
      {"temperature", rollout.number("temperature")},
      {"top_k", rollout.has("top_k") ? std::max<int64_t>(rollout.integer("top_k", -1), 0) : 0},
      {"top_p", rollout.has("top_p") ? rollout.number("top_p") : 1}};
  if (algorithm.has("epsilon_high")) native["epsilon_high"] = algorithm.number("epsilon_high");
  // They are ids of the model's own tokenizer.
  if (rollout.has("eos_tokens") && keys.translation().overridden("model.source") == nullptr &&
      keys.translation().overridden("tokenizer.source") == nullptr) {
    native["stop_ids"] = json_of(rollout.get("eos_tokens"));
  }
  return native;
}

std::string word_for(const Section& section, const char* key,
                     const std::map<std::string, std::string>& ours) {
  const auto theirs = std::views::keys(ours);
  return ours.at(section.word(key, {theirs.begin(), theirs.end()}));
}

std::string read_kl(const Section& section, const char* key) {
  return word_for(section, key,
                  {{"kl", "plain"}, {"low_var_kl", "low_variance"}, {"mse_kl", "squared"}});
}

Json read_grpo(const Section& grpo) {
  const std::string advantage = grpo.word("advantage_estimator", {"grpo", "drgrpo", "rloo"});
  return {{"num_generations", grpo.integer("num_generations", 2)},
          {"average", word_for(grpo, "loss_agg_mode",
                               {{"sequence-mean-token-mean", "sequence"},
                                {"token-mean", "token"},
                                {"sequence-mean-token-scale", "constant"}})},
          {"ratio", word_for(grpo, "loss_algo", {{"grpo", "token"}, {"gspo-token", "sequence"}})},
          {"baseline", advantage == "rloo" ? "leave_one_out" : "mean"},
          {"scale_rewards", advantage == "grpo"},
          {"kl", read_kl(grpo, "kl_loss_mode")},
          {"advantage_eps", 1e-6}};
}

void add_agent(const Section& keys, const Section& agentic, Json& config) {
  Json& native = config["grpo"];
  if (agentic.has("max_response_length"))
    native["max_new_tokens"] = agentic.integer("max_response_length", 1);
  if (agentic.has("system_prompt")) config["data"]["system"] = agentic.text("system_prompt");
  const Section parser = keys.section("chat_parser_config", "chat_parser_config");
  if (parser.word("type", {"default", "qwen", "gemma4"}) != "gemma4") {
    parser.list_idle("enable_thinking", "only the parser gemma4 reads it");
  } else if (parser.flag("enable_thinking")) {
    config["data"]["chat_template_kwargs"]["enable_thinking"] = true;
  }
  if (!keys.has("env_class_path")) {
    if (keys.has("agent_class_path"))
      keys.refuse("agent_class_path", "hone needs its environment too; set env_class_path");
    for (const char* key :
         {"max_turns", "per_turn_timeout_secs", "episode_timeout", "overlong_filter"})
      agentic.list_idle(key, "without env_class_path a sample has one turn");
    for (const char* key : {"env_kwargs", "agent_kwargs"}) keys.list_idle(key, "no class is named");
    return;
  }
  Json& environment = native["environment"] = {{"name", keys.text("env_class_path")}};
  if (keys.has("env_kwargs")) environment["arguments"] = json_of(keys.get("env_kwargs"));
  if (keys.has("agent_class_path")) {
    environment["agent"] = keys.text("agent_class_path");
    if (keys.has("agent_kwargs"))
      environment["agent_arguments"] = json_of(keys.get("agent_kwargs"));
  } else if (keys.has("agent_kwargs")) {
    keys.refuse("agent_kwargs",
                "no agent is named; set agent_class_path, or agentic_grpo_config.system_prompt");
  }
  // As in Tunix, the environment's own max_steps ends a sample.
  native["max_turns"] = 4096;
  agentic.list_idle("max_turns", "Tunix reads it only for a time limit, and hone limits each turn");
  native["tool_timeout"] = agentic.number(
      agentic.has("per_turn_timeout_secs") ? "per_turn_timeout_secs" : "episode_timeout");
  native["max_result_bytes"] = 1 << 22;
  native["mask_truncated"] = agentic.flag("overlong_filter");
}

// With the steps of its schedule filled in, as Tunix does.
void add_rl_optimizer(const Section& training, const char* name, int64_t rollouts, Json& config) {
  Node optimizer = training.get(name);
  for (const auto& [key, steps] :
       {std::pair{"decay_steps", 1.0 * rollouts}, {"warmup_steps", 0.1 * rollouts}}) {
    const Node* given = optimizer.find(key);
    if (!optimizer.is_map() || (given != nullptr && !given->is_null() && given->to_number() != 0))
      continue;
    const std::string_view own = key;
    std::erase_if(optimizer.children, [&](const Node& child) { return child.key == own; });
    optimizer.add(key, number_node(steps));
    optimizer.children.back().strength = -1;
  }
  add_optimizer(training.translation(), optimizer, training.name_of(name), config);
}

Json read_critic(const Section& keys, const Section& reference, const Json& policy) {
  const Section critic = keys.section("critic_model_config", "model_config");
  critic.list_idle("mesh", "all models share one mesh");
  critic.list_idle("rng_seed", "the critic's head starts at zero");
  Json own;
  add_model(critic, critic, keys.section("tokenizer_config", "tokenizer_config"), own);
  const Json& model = own["model"];
  if (model.value("quantize", Json()) != policy.value("quantize", Json()))
    critic.refuse("lora_config",
                  "hone quantises the critic as it does the actor; give both one weight_qtype");
  Json native = {{"every_weight", !model.contains("lora")}};
  if (model.contains("lora") && model["lora"] != policy.value("lora", Json()))
    native = {{"lora", model["lora"]}};
  if (critic.text("model_id") != reference.text("model_id") && model.contains("source"))
    native["source"] = model["source"];
  return native;
}

void add_ppo(const Section& keys, const Section& ppo, const Section& reference,
             const Section& training, Json& config) {
  Json& native = config["ppo"];
  native.update({{"gamma", ppo.number("gamma")},
                 {"gae_lambda", ppo.number("gae_lambda")},
                 {"value_clip", ppo.number("clip_range_value")},
                 {"kl", read_kl(ppo, "kl_method")}});
  native.emplace("epsilon_high", ppo.number("epsilon"));
  if (ppo.has("epsilon_low")) native["epsilon"] = ppo.number("epsilon_low");
  if (ppo.has("entropy_coef")) native["entropy_weight"] = ppo.number("entropy_coef");
  if (ppo.has("epsilon_c")) native["dual_clip"] = ppo.number("epsilon_c");
  if (keys.has("critic_model_config")) {
    native["critic"] = read_critic(keys, reference, config["model"]);
  } else {
    keys.translation().note(
        "critic_model_config: Tunix needs one; without it hone puts a value head on the actor");
  }
  if (!training.has("critic_optimizer_config")) return;
  Json own;
  add_rl_optimizer(training, "critic_optimizer_config", config["train"]["steps"], own);
  native.update({{"critic_optimizer", own["optimizer"]}, {"critic_schedule", own["schedule"]}});
}

// The name of the section with the algorithm's keys.
std::string choose_algorithm(const Section& keys, const std::string& task) {
  const bool is_stated = keys.get("training_mode").strength >= 0 && keys.has("training_mode");
  const std::string mode =
      is_stated
          ? keys.word("training_mode", task == "ppo" ? Names{"ppo"} : Names{"grpo", "agentic_grpo"})
          : task;
  Names unread = {"grpo_config", "ppo_config", "agentic_grpo_config"};
  std::erase(unread, mode + "_config");
  if (mode != "ppo") unread.emplace_back("critic_model_config");
  if (mode != "agentic_grpo")
    unread.insert(unread.end(), {"agent_class_path", "agent_kwargs", "env_class_path", "env_kwargs",
                                 "chat_parser_config"});
  for (const std::string& key : unread) {
    if (keys.get(key).strength >= 0) keys.list_idle(key, "training_mode is " + mode);
  }
  return mode + "_config";
}

}  // namespace

void convert_reinforcement(const Section& keys, Json& config) {
  Translation& translation = keys.translation();
  keys.section("model_config", "model_config");
  const Section actor = keys.section("actor_model_config", "model_config");
  const Section reference = keys.section("reference_model_config", "model_config");
  const Section training = keys.section("rl_training_config", "training_config");
  const Section tokenizer = keys.section("tokenizer_config", "tokenizer_config");
  const Section rollout = keys.section("rollout_config", "rollout_config");
  keys.section("rollout_model_config", "model_config")
      .list_idle("mesh", "all models share one mesh");
  if (actor.text("model_id") != reference.text("model_id"))
    actor.list_idle("model_id", "the actor starts as the reference model");
  add_model(reference, actor, tokenizer, config);
  if (!tokenizer.flag("add_bos")) config["tokenizer"]["add_bos"] = false;
  add_outputs(training, reference, config);
  config["mesh"] = translation.mesh_for(read_mesh(actor));

  const int64_t size = keys.integer("batch_size", 1);
  if (training.has("gradient_accumulation_steps") &&
      training.integer("gradient_accumulation_steps") != 1)
    training.refuse("gradient_accumulation_steps",
                    "Tunix has mini_batch_size for this; remove the key");
  if (training.has("mini_batch_size") && training.integer("mini_batch_size") != size)
    training.refuse("mini_batch_size",
                    "hone takes one step on all of a rollout; make it equal to batch_size");
  Json data = {{"batch_size", size},
               {"max_length", rollout.integer("max_prompt_length", 1) + 1},
               {"seed", 42}};
  const std::string task = config["task"];
  const std::string section = choose_algorithm(keys, task);
  const bool is_agentic = section == "agentic_grpo_config";
  const int64_t rollouts =
      count_rollouts(keys, training, add_prompts(keys, is_agentic, data), data);
  config["data"] = data;
  config["train"]["steps"] = rollouts;
  const Section algorithm = keys.section(section, section);
  config[task] = read_sampling(keys, algorithm, rollout);
  if (task == "ppo") {
    add_ppo(keys, algorithm, reference, training, config);
  } else {
    config[task].update(read_grpo(algorithm));
    training.list_idle("critic_optimizer_config", "only ppo_main reads it");
  }
  if (is_agentic) add_agent(keys, algorithm, config);
  training.integer("eval_every_n_steps");
  training.list_idle("eval_every_n_steps", "Tunix gives this program no evaluation data");

  add_rl_optimizer(training, "actor_optimizer_config", rollouts, config);
  for (const char* key : {"optimizer_config", "training_config", "max_target_length"}) {
    if (keys.get(key).strength >= 0) keys.list_idle(key, "only peft_main reads it");
  }
}

}  // namespace hone::dialects::tunix
