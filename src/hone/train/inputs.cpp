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
constexpr const char* kRewardsKey = "grpo.rewards";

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

bool has_reference(const config::Config& config) {
  return (config.task == "dpo" && config.dpo && config.dpo->needs_reference()) ||
         (config.task == "grpo" && config.grpo && config.grpo->beta > 0);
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
  if (!identity && (has_reference(config) || (config.model.lora && !fs::is_directory(began_with) &&
                                              fs::is_directory(source)))) {
    return;
  }
  if (is_same_place(began_with, source) && (!has_reference(config) || config.model.lora)) {
    // A checkpoint has all trained weights, and formats::load() finds and checks an adapter's base.
    if (identity && config.model.lora && has_reference(config))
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
        "{}[{}]: {} has changed since the run in {} began; put the old one back, or add "
        "checkpoint.may_change=[rewards] to go on with the new one",
        kRewardsKey, index, name.empty() ? file : (fs::path(file).parent_path() / name).string(),
        config.output_dir);
  }
}

}  // namespace

Json identify_sources(const config::Config& config) {
  Json inputs = Json::object();
  // Beside model.weights, the source may give no weights, and the run has a copy of the rest.
  if (config.model.source && !config.model.weights)
    inputs[kModelKey] = record_of(formats::identify(*config.model.source));
  if (has_teacher(config)) inputs[kTeacherKey] = record_of(identify_teacher(*config.distill));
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
  return config;
}

config::Config pin_model_source(config::Config config, const Progress& saved, bool is_needed) {
  const Spelling& began_with = saved.config.model.source;
  Spelling& source = config.model.source;
  if (!source || !began_with || !is_same_place(*began_with, *source)) return config;
  if (is_needed) {
    source = pin_model(kModelKey, *began_with, *source, config, saved);
  } else if (config.task == "dpo") {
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
  // The rows have a fingerprint, so one file may also have become several.
  saved.data.train.resize(now.data.train.size());
  for (size_t i = 0; i < now.data.train.size(); ++i)
    saved.data.train[i].path = now.data.train[i].path;
  if (!saved.grpo || !now.grpo) return saved;
  for (size_t i = 0; i < std::min(saved.grpo->rewards.size(), now.grpo->rewards.size()); ++i) {
    config::Reward& old = saved.grpo->rewards[i];
    const config::Reward& given = now.grpo->rewards[i];
    if (old.is_python() && given.is_python() && function_of(old) == function_of(given))
      old.name = given.name;
  }
  return saved;
}

Json check_task_files(const config::Config& config, Task& task, const Progress* saved) {
  Json inputs = saved != nullptr ? saved->inputs : Json::object();
  const Json now = task.reward_files();
  if (now.empty()) return inputs;
  const Json old = inputs.value(kRewardsKey, Json());
  inputs[kRewardsKey] = now;
  if (saved == nullptr || config.checkpoint.allows_change("rewards")) return inputs;
  for (size_t i = 0; i < now.size(); ++i) {
    const std::string file = config.grpo->rewards.at(i).python_file();
    const std::string began_with = saved->config.grpo->rewards.at(i).python_file();
    if (old.is_array() && i < old.size() && old[i].is_object()) {
      check_reward(file, old[i], now[i], i, config);
    } else if (!is_same_place(began_with, file) && fs::exists(began_with) &&
               read_file(began_with) != read_file(file)) {
      refuse_source(kRewardsKey, began_with, file, config);
    }
  }
  return inputs;
}

}  // namespace hone::train
