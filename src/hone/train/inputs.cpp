#include "hone/train/inputs.h"

#include "hone/base/hash.h"
#include "hone/formats/identity.h"
#include "hone/formats/orbax/orbax.h"
#include "hone/hub/runs.h"

namespace hone::train {
namespace {

constexpr const char* kModelKey = "model.source";
constexpr const char* kTeacherKey = "distill.teacher";
constexpr const char* kTokenizerKey = "tokenizer.source";
constexpr const char* kTemplateKey = "tokenizer.chat_template";
constexpr const char* kCriticKey = "ppo.critic";
constexpr const char* kToolsKey = "tools";

using Spelling = std::optional<std::string>;

bool is_same_place(const std::string& a, const std::string& b) {
  std::error_code ignored;
  return a == b || fs::equivalent(a, b, ignored) ||
         (fs::path(a) / "").lexically_normal() == (fs::path(b) / "").lexically_normal();
}

[[noreturn]] void refuse_source(const char* key, const std::string& began_with,
                                const std::string& source, const config::Config& config) {
  if (is_same_place(began_with, source)) {
    throw InputError(
        "{}: {} has changed or is gone since the run in {} began; put the old one back, or name "
        "the place where it is now",
        key, source, config.output_dir);
  }
  throw InputError(
      "{} holds a run with another config: {} was {:.200} and is now {:.200}, which has other "
      "content; undo that or choose another output_dir",
      config.output_dir, key, began_with, source);
}

// Of a tokenizer or a template, which is a file, a model's files, or a text that stands for itself.
std::string checksum_of_text_source(const std::string& source) {
  const bool is_literal =
      source == config::Tokenizer::kBytes || source == config::Tokenizer::kCharacters ||
      source.find("{{") != std::string::npos || source.find("{%") != std::string::npos;
  const auto place = is_literal ? std::nullopt : hub::find_tokenizer(source);
  if (!place) return Hasher().add(source).hex();
  if (fs::is_regular_file(*place)) return hash_content(MappedFile(*place));
  Hasher hasher;
  for (const char* name : {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer.model",
                           "spiece.model", "tokenizer_config.json", "chat_template.jinja"}) {
    if (fs::exists(*place / name)) hasher.add(hash_content(MappedFile(*place / name)));
  }
  return hasher.hex();
}

Json record_of(const formats::Identity& identity) {
  Json record = {{"checksum", identity.checksum}};
  if (!identity.commit.empty()) record["commit"] = identity.commit;
  return record;
}

// Checkpoints before format 3 have none.
std::optional<formats::Identity> recorded(const Progress& saved, const char* key) {
  const Json record = saved.inputs.value(key, Json());
  const auto text = [&](const char* name) {
    return record.contains(name) && record[name].is_string() ? record[name].get<std::string>() : "";
  };
  if (text("checksum").empty()) return std::nullopt;
  return formats::Identity{text("checksum"), text("commit")};
}

// The run goes on with its own copy of the tokenizer, so only another name needs a look.
void check_text_source(const char* key, const Spelling& began_with, const Spelling& source,
                       const config::Config& config, const Progress& saved) {
  if (!source || !began_with || is_same_place(*began_with, *source)) return;
  const auto identity = recorded(saved, key);
  if (checksum_of_text_source(*source) !=
      (identity ? identity->checksum : checksum_of_text_source(*began_with))) {
    refuse_source(key, *began_with, *source, config);
  }
}

// For a source under a new name, which has to prove its content even if it is on the hub.
std::optional<std::string> find_renamed(const std::string& source,
                                        const formats::Identity& identity) {
  if (fs::is_directory(source)) return formats::find_again(source, identity);
  return formats::identify(source).checksum == identity.checksum ? std::optional(source)
                                                                 : std::nullopt;
}

std::string pin_model(const char* key, const std::string& began_with, const std::string& source,
                      const config::Config& config, const Progress& saved) {
  const bool is_renamed = !is_same_place(began_with, source);
  std::optional<formats::Identity> identity = recorded(saved, key);
  if (!identity && !is_renamed) return source;
  if (!identity) identity = formats::identify(began_with);
  const auto found =
      is_renamed ? find_renamed(source, *identity) : formats::find_again(source, *identity);
  if (!found) refuse_source(key, began_with, source, config);
  return *found;
}

bool has_teacher(const config::Config& config) {
  return config.task == "distill" && config.distill;
}

formats::Identity identify_teacher(const config::Distill& keys) {
  if (!keys.architecture) return formats::identify(keys.teacher);
  return {formats::orbax::checksum(keys.teacher)};
}

void pin_teacher(config::Config& config, const Progress& saved) {
  const std::string& began_with = saved.config.distill->teacher;
  std::string& teacher = config.distill->teacher;
  if (!config.distill->architecture) {
    teacher = pin_model(kTeacherKey, began_with, teacher, config, saved);
  } else if (const auto identity = recorded(saved, kTeacherKey);
             identity && identity->checksum != identify_teacher(*config.distill).checksum) {
    refuse_source(kTeacherKey, began_with, teacher, config);
  }
}

void pin_base_and_reference(config::Config& config, const Progress& saved) {
  const std::string& began_with = *saved.config.model.source;
  std::string& source = *config.model.source;
  const auto identity = recorded(saved, kModelKey);
  // An older checkpoint still has the checksum of a reference or a base, which loading compares.
  if (!identity && (config.has_reference() || (config.model.lora && !fs::is_directory(began_with) &&
                                               fs::is_directory(source)))) {
    return;
  }
  // A critic that is a copy of the model starts from the source again.
  const bool is_read_again = config.has_reference() || (config.task == "ppo" && config.ppo->critic);
  if (is_same_place(began_with, source) && (!is_read_again || config.model.lora)) {
    // A checkpoint has all trained weights, and formats::load() finds and checks an adapter's base.
    if (identity && config.model.lora && is_read_again)
      source = formats::find_again(source, *identity).value_or(source);
    return;
  }
  source = pin_model(kModelKey, began_with, source, config, saved);
}

// "rewards.py:size" without its file.
std::string function_of(const config::Reward& reward) {
  return reward.name.substr(reward.python_file().size());
}

void check_reward(const std::string& file, const Json& began_with, const Json& now, size_t index,
                  const config::Config& config) {
  Json names = began_with;
  names.update(now);
  for (const auto& [name, checksum] : names.items()) {
    if (began_with.value(name, Json()) == now.value(name, Json())) continue;
    throw InputError(
        "{}.rewards[{}]: {} has changed since the run in {} began; put the old one back, or add "
        "{} to go on with the new one",
        config.task, index, name.empty() ? file : (fs::path(file).parent_path() / name).string(),
        config.output_dir, config.checkpoint.allowing("rewards"));
  }
}

void check_tools(const Json& began_with, const Json& now, const config::Config& config) {
  for (const auto& [file, checksum] : now.items()) {
    if (!began_with.is_object() || began_with.value(file, checksum) == checksum) continue;
    throw InputError(
        "{}: {} has changed since the run in {} began; put the old one back, or add "
        "{} to go on with the new one",
        config.task, file, config.output_dir, config.checkpoint.allowing("tools"));
  }
}

// A file may move, since its checksum is compared.
void respell_file(std::string& old, const std::string& given) {
  const auto after_file = [](const std::string& name) { return name.substr(name.rfind(".py")); };
  const auto name_of = [](const std::string& name) { return fs::path(name).filename(); };
  if (config::is_python_file(old) && config::is_python_file(given) &&
      after_file(old) == after_file(given) && name_of(old) == name_of(given))
    old = given;
}

void respell_rollouts(config::Reinforcement& saved, const config::Reinforcement& now) {
  for (size_t i = 0; i < std::min(saved.rewards.size(), now.rewards.size()); ++i) {
    config::Reward& old = saved.rewards[i];
    const config::Reward& given = now.rewards[i];
    if ((old.is_python() && given.is_python() && function_of(old) == function_of(given)) ||
        (old.is_model() && given.is_model()))
      old.name = given.name;
  }
  for (size_t i = 0; i < std::min(saved.tools.size(), now.tools.size()); ++i)
    respell_file(saved.tools[i], now.tools[i]);
  if (!saved.environment || !now.environment) return;
  respell_file(saved.environment->name, now.environment->name);
  if (saved.environment->agent && now.environment->agent)
    respell_file(*saved.environment->agent, *now.environment->agent);
}

// Null unless it has one of its own.
const std::string* critic_source(const config::Config& config) {
  const bool has_one = config.task == "ppo" && config.ppo->critic && config.ppo->critic->source;
  return has_one ? &*config.ppo->critic->source : nullptr;
}

}  // namespace

Json identify_sources(const config::Config& config) {
  Json inputs = Json::object();
  // Beside model.weights, the source may give no weights, and the run has a copy of the rest.
  if (config.model.source && !config.model.weights)
    inputs[kModelKey] = record_of(formats::identify(*config.model.source));
  if (has_teacher(config)) inputs[kTeacherKey] = record_of(identify_teacher(*config.distill));
  if (const std::string* source = critic_source(config))
    inputs[kCriticKey] = record_of(formats::identify(*source));
  if (const Spelling& source = config.tokenizer.source)
    inputs[kTokenizerKey] = record_of({checksum_of_text_source(*source)});
  if (const Spelling& source = config.tokenizer.chat_template)
    inputs[kTemplateKey] = record_of({checksum_of_text_source(*source)});
  return inputs;
}

config::Config pin_sources(config::Config config, const Progress& saved) {
  const config::Config& first = saved.config;
  check_text_source(kTokenizerKey, first.tokenizer.source, config.tokenizer.source, config, saved);
  check_text_source(kTemplateKey, first.tokenizer.chat_template, config.tokenizer.chat_template,
                    config, saved);
  if (config.model.source && first.model.source) pin_base_and_reference(config, saved);
  if (has_teacher(config) && has_teacher(first)) pin_teacher(config, saved);
  if (critic_source(config) != nullptr && critic_source(first) != nullptr) {
    config.ppo->critic->source =
        pin_model(kCriticKey, *critic_source(first), *critic_source(config), config, saved);
  }
  return config;
}

config::Config pin_model_source(config::Config config, const Progress& saved, bool is_needed) {
  const Spelling& began_with = saved.config.model.source;
  Spelling& source = config.model.source;
  if (!source || !began_with || !is_same_place(*began_with, *source)) return config;
  if (is_needed) {
    source = pin_model(kModelKey, *began_with, *source, config, saved);
  } else if (config.task == "dpo" || config.task == "kto") {
    pin_base_and_reference(config, saved);
  }
  return config;
}

config::Config with_paths_of(const config::Config& now, config::Config saved) {
  const auto respell = [](Spelling& old, const Spelling& given) {
    if (old && given) old = given;
  };
  respell(saved.model.source, now.model.source);
  respell(saved.tokenizer.source, now.tokenizer.source);
  respell(saved.tokenizer.chat_template, now.tokenizer.chat_template);
  if (saved.distill && now.distill) saved.distill->teacher = now.distill->teacher;
  if (critic_source(saved) != nullptr && critic_source(now) != nullptr)
    saved.ppo->critic->source = now.ppo->critic->source;
  // The rows have a fingerprint, so one file may also have become several.
  saved.data.train.resize(now.data.train.size());
  for (size_t i = 0; i < now.data.train.size(); ++i)
    saved.data.train[i].path = now.data.train[i].path;
  if (saved.reinforcement() != nullptr && now.reinforcement() != nullptr)
    respell_rollouts(*saved.reinforcement(), *now.reinforcement());
  return saved;
}

Json check_task_files(const config::Config& config, Task& task, const Progress* saved) {
  Json inputs = saved != nullptr ? saved->inputs : Json::object();
  if (const Json tools = task.tool_files(); !tools.empty()) {
    if (!config.checkpoint.allows_change("tools")) check_tools(inputs[kToolsKey], tools, config);
    inputs[kToolsKey] = tools;
  }
  const Json now = task.reward_files();
  if (now.empty()) return inputs;
  const std::string key = config.task + ".rewards";
  const Json old = std::exchange(inputs[key], now);
  if (saved == nullptr || config.checkpoint.allows_change("rewards")) return inputs;
  for (size_t i = 0; i < now.size(); ++i) {
    const std::string file = config.reinforcement()->rewards.at(i).python_file();
    const std::string began_with = saved->config.reinforcement()->rewards.at(i).python_file();
    if (old.is_array() && i < old.size() && old[i].is_object()) {
      check_reward(file, old[i], now[i], i, config);
    } else if (!is_same_place(began_with, file) && fs::exists(began_with) &&
               read_file(began_with) != read_file(file)) {
      refuse_source(key.c_str(), began_with, file, config);
    }
  }
  return inputs;
}

}  // namespace hone::train
