#include "hone/data/settings.h"

#include <algorithm>
#include <array>

#include "hone/base/error.h"
#include "hone/data/digest.h"
#include "hone/text/prompting.h"
#include "hone/text/unicode.h"

namespace hone::data {

namespace {

constexpr int64_t kLongestFilledRow = 2048;
constexpr int64_t kLongestRow = 1 << 24;

using ColumnKey = std::optional<std::string> config::Columns::*;
constexpr auto kColumnKeys = std::to_array<std::pair<const char*, ColumnKey>>({
    {"text", &config::Columns::text},
    {"prompt", &config::Columns::prompt},
    {"completion", &config::Columns::completion},
    {"messages", &config::Columns::messages},
    {"chosen", &config::Columns::chosen},
    {"rejected", &config::Columns::rejected},
    {"label", &config::Columns::label},
});

RowKind kind_for(const config::Config& config, const text::Tokenizer* tokenizer) {
  if (config.learns_tokens()) return RowKind::kExamples;
  if (config.reinforcement() != nullptr) return RowKind::kPrompts;
  if (config.task == "kto") return RowKind::kJudged;
  const bool has_classes = tokenizer != nullptr && !tokenizer->prompting().labels.empty();
  return config.task == "reward" && has_classes ? RowKind::kClassified : RowKind::kPairs;
}

void check_columns(const config::Columns& columns, const std::string& key,
                   const std::string& task) {
  if ((columns.chosen || columns.rejected) && task != "dpo" && task != "reward") {
    throw InputError(
        "{}.columns: `chosen` and `rejected` are read only by `task: dpo` and `task: reward`; "
        "remove them",
        key);
  }
  if (columns.label && task != "kto" && task != "reward")
    throw InputError("{}.columns.label: only `task: kto` and `task: reward` read it; remove it",
                     key);
}

void check_keys(const config::Config& config, bool has_template) {
  const config::Data& data = config.data;
  for (const auto& [key, is_set] :
       {std::pair{"chat", data.chat == true},
        {"chat_template_kwargs", data.chat_template_kwargs.has_value()}}) {
    if (!is_set || has_template) continue;
    throw InputError(
        "data.{}: the tokenizer has no chat template; remove the key, set "
        "tokenizer.chat_template, or use an instruction-tuned model",
        key);
  }
  check_columns(data.columns, "data", config.task);
  for (size_t i = 0; i < data.train.size(); ++i)
    check_columns(data.train[i].columns, fmt::format("data.train[{}]", i), config.task);
}

}  // namespace

Settings Settings::of(const config::Source& source) const {
  if (!source.has_own_columns()) return *this;
  Settings own = *this;
  own.columns = source.columns;
  own.derive = source.derive;
  own.select_columns = source.select_columns;
  return own;
}

std::string Settings::fingerprint() const {
  Digest digest;
  digest.add(dump_json(named_roles(columns)), chat, chat_is_guessed, split_chats, encoding);
  digest.add(pack, isolate_documents, max_length, max_positions.value_or(0), vocab_size, add_eos);
  digest.add(static_cast<int>(kind), system.has_value(), system.value_or(""));
  digest.add(tokenize_apart, static_cast<int>(overlong), score_last);
  for (const auto& [column, source] : derive) digest.add(column, source);
  if (!select_columns.empty()) digest.add("only", dump_json(select_columns));
  if (keeps_rows) digest.add("with rows");
  if (may_lack_prompt) digest.add("with an environment");
  if (is_for_reward_model) digest.add("whole texts and margins");
  if (kind == RowKind::kClassified) digest.add(dump_json(tokenizer->prompting().labels));
  return digest.add(tokenizer != nullptr ? tokenizer->fingerprint() : "").hex();
}

std::vector<std::string> Settings::named_columns() const {
  std::vector<std::string> names;
  for (const auto& [role, key] : kColumnKeys) {
    if (columns.*key) names.push_back(*(columns.*key));
  }
  return names;
}

void Settings::check_id(int64_t id) const {
  if (id < 0) throw InputError("the token id {} is negative; only a label may be -100", id);
  if (id >= vocab_size) {
    throw InputError(
        "the token id {} is beyond the model's vocabulary of {}; use the model's own tokenizer, "
        "or a model with a larger vocab_size",
        id, vocab_size);
  }
}

int64_t resolve_max_length(const config::Config& config, ModelLimits limits) {
  const bool limited = limits.max_positions > 0;
  if (!config.data.max_length) {
    return limited ? std::clamp<int64_t>(limits.max_positions, 2, kLongestFilledRow)
                   : kLongestFilledRow;
  }
  const int64_t length = *config.data.max_length;
  if (limited && length > limits.max_positions) {
    throw InputError("data.max_length: {} is more than the model's {} positions; use at most that",
                     length, limits.max_positions);
  }
  return length;
}

Settings make_settings(const config::Config& config, const text::Tokenizer* tokenizer,
                       ModelLimits limits) {
  const config::Data& data = config.data;
  const bool has_template = tokenizer != nullptr && tokenizer->has_chat_template();
  check_keys(config, has_template);
  Settings settings{.columns = data.columns,
                    .chat = data.chat.value_or(has_template && !data.tokenize_apart),
                    .pack = data.pack.value_or(config.task == "pretrain"),
                    .isolate_documents = data.isolate_documents,
                    .max_length = resolve_max_length(config, limits),
                    .vocab_size = std::min(
                        limits.vocab_size > 0 ? limits.vocab_size : kMaxVocabSize, kMaxVocabSize),
                    .tokenizer = tokenizer,
                    .add_eos = config.tokenizer.add_eos.value_or(true),
                    .kind = kind_for(config, tokenizer),
                    .is_for_reward_model = config.task == "reward",
                    .system = data.system,
                    .derive = data.derive,
                    .select_columns = data.select_columns,
                    .tokenize_apart = data.tokenize_apart,
                    .overlong = data.overlong,
                    .score_last = data.score_last,
                    .encoding = data.encoding,
                    .split_chats = data.split_chats,
                    .chat_is_guessed = !data.chat};
  if (const config::Reinforcement* keys = config.reinforcement();
      keys != nullptr && keys->environment)
    settings.may_lack_prompt = true;
  if (settings.kind == RowKind::kClassified) {
    // transformers' users classify a text as their tokenizer leaves it.
    settings.add_eos = config.tokenizer.add_eos.value_or(false);
    for (const std::string& name : tokenizer->prompting().labels)
      settings.class_keys.push_back(text::class_key(name));
  }
  const bool cuts_packed = settings.pack && data.overlong != config::Overlong::kAuto;
  if (!data.max_length && !cuts_packed) {
    settings.max_positions = limits.max_positions > 0
                                 ? std::clamp<int64_t>(limits.max_positions, 2, kLongestRow)
                                 : kLongestRow;
  }
  return settings;
}

Settings reading_settings(const config::Data& data) {
  return {.columns = data.columns,
          .derive = data.derive,
          .select_columns = data.select_columns,
          .encoding = data.encoding};
}

Settings prompt_settings(const text::Tokenizer& tokenizer) {
  using enum text::Prompting::Form;
  const text::Prompting& run = tokenizer.prompting();
  Settings settings{
      .chat = tokenizer.has_chat_template() && (run.form == kChat || run.form == kUnknown),
      .tokenizer = &tokenizer,
      .kind = RowKind::kPrompts,
      .tokenize_apart = run.tokenize_apart,
      .chat_is_guessed = true,
      .is_after_training = true,
      .needs_named_columns = false};
  for (const auto& [role, key] : kColumnKeys) {
    if (run.columns.contains(role)) settings.columns.*key = run.columns[role].get<std::string>();
  }
  for (const auto& [column, source] : run.derive.items())
    settings.derive.emplace_back(column, source);
  return settings;
}

Json named_roles(const config::Columns& columns) {
  Json roles = Json::object();
  for (const auto& [role, key] : kColumnKeys) {
    if (columns.*key) roles[role] = *(columns.*key);
  }
  return roles;
}

}  // namespace hone::data
