#include "hone/data/prompting.h"

#include <algorithm>
#include <array>
#include <map>

#include "hone/base/error.h"
#include "hone/data/derive.h"
#include "hone/data/labels.h"
#include "hone/data/paths.h"
#include "hone/data/preferences.h"
#include "hone/data/prompts.h"
#include "hone/data/stream/shard_cache.h"
#include "hone/data/stream/stream.h"
#include "hone/text/chat.h"
#include "hone/text/tokenizer_files.h"

namespace hone::data {
namespace {

using PromptForm = text::Prompting::Form;

constexpr size_t kMostSystems = 64;

// What the rows so far have in common.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Pattern {
  int64_t rows = 0;
  PromptForm form = PromptForm::kUnknown;  // The first row's.
  bool is_text = false;
  std::map<std::string, int64_t> systems;  // With their counts; empty once a row has none.
  Json template_kwargs;

  bool is_settled() const { return rows > 0 && systems.empty() && template_kwargs.is_null(); }

  // That of most rows, where every row has one.
  std::optional<std::string> usual_system() const {
    for (const auto& [system, count] : systems) {
      if (2 * count > rows) return system;
    }
    return std::nullopt;
  }

  void add(const Json& row, const Settings& settings) {
    const Content content = content_of(row, settings);
    const auto* chat = std::get_if<Chat>(&content);
    if (chat != nullptr && chat->messages.empty()) return;
    const bool has_system = chat != nullptr && chat->messages[0]["role"] == "system";
    if (!has_system || systems.size() == kMostSystems) {
      systems.clear();
    } else if (rows == 0 || !systems.empty()) {
      ++systems[chat->messages[0]["content"]];
    }
    const Json own_kwargs = chat != nullptr ? chat->template_kwargs : Json();
    if (rows++ == 0) {
      note_form(row, content, settings);
      template_kwargs = own_kwargs;
    }
    if (template_kwargs != own_kwargs) template_kwargs = nullptr;
  }

 private:
  static Content content_of(const Json& row, const Settings& settings) {
    if (settings.kind == RowKind::kPairs) return read_preference(row, settings)[0];
    return settings.kind == RowKind::kPrompts ? read_question(row, settings)
                                              : read_example(row, settings);
  }

  void note_form(const Json& row, const Content& content, const Settings& settings) {
    const auto* plain = std::get_if<PlainText>(&content);
    const auto* pair = std::get_if<Pair>(&content);
    if (std::holds_alternative<Example>(content)) return;
    if ((plain == nullptr && pair == nullptr) ||
        text::is_rendered_chat(*settings.tokenizer,
                               plain != nullptr ? plain->text : pair->prompt)) {
      form = PromptForm::kChat;
    } else if (plain != nullptr) {
      is_text = true;
    } else {
      const bool has_headings = find_column(row, "instruction") != nullptr &&
                                pair->prompt.ends_with(text::kResponseHeading);
      form = has_headings ? PromptForm::kHeadings : PromptForm::kPlain;
    }
  }
};

// False if no further row can change the pattern.
bool add_rows(Pattern& pattern, const fs::path& file, const Settings& settings) {
  if (is_token_file(file)) {
    pattern = {.form = pattern.form};
    return false;
  }
  const auto rows = open_derived_rows(file, settings);
  for (Row row; !pattern.is_settled() && rows->next(row);) pattern.add(row.value, settings);
  return !pattern.is_settled();
}

// Reads on only while all rows share something.
Pattern find_pattern(const config::Config& config, const Settings& settings) {
  Pattern pattern;
  if (is_streamed(config)) {
    read_shard(first_shard(config),
               [&](const fs::path& file) { add_rows(pattern, file, settings); });
    // What this file's rows share, such as a system message, would be given to all others.
    return {.form = pattern.form, .is_text = pattern.is_text};
  }
  for (const config::Source& source : config.data.train) {
    if (source.path == config::Data::kSynthetic) break;
    for (const fs::path& file : find_files(source.path)) {
      if (!add_rows(pattern, file, settings.of(source))) return pattern;
    }
  }
  return pattern;
}

void follow(const Pattern& pattern, const config::Config& config, text::Prompting& prompting) {
  if (pattern.form != PromptForm::kUnknown) prompting.form = pattern.form;
  // More text does not undo the chats on which a model was trained before.
  if (pattern.is_text && config.model.starts_at_random()) prompting.form = PromptForm::kPlain;
  if (pattern.is_text && !prompting.labels.empty()) prompting.form = PromptForm::kUnknown;
  if (prompting.form == PromptForm::kPlain || prompting.form == PromptForm::kHeadings)
    prompting.system.reset();
  if (pattern.rows < 2) return;  // One row shows no pattern.
  if (const auto system = pattern.usual_system()) prompting.system = system;
  if (!pattern.template_kwargs.is_null()) prompting.template_kwargs.update(pattern.template_kwargs);
}

}  // namespace

text::Prompting stated_prompting(const config::Config& config, const text::Tokenizer& tokenizer) {
  const config::Data& data = config.data;
  text::Prompting prompting = tokenizer.prompting();
  if (config.tokenizer.chat_template) prompting = {.system = prompting.system};
  if (data.chat == true) prompting.form = PromptForm::kChat;
  if (data.system) prompting.system = data.system;
  if (data.chat_template_kwargs) {
    const Json kwargs = parse_json(data.chat_template_kwargs->text, "data.chat_template_kwargs");
    try {
      text::check_template_kwargs(kwargs);
    } catch (const InputError& error) {
      throw InputError("data.chat_template_kwargs: {}", error.what());
    }
    for (const auto& [name, value] : kwargs.items()) {
      const auto mentions = [&](const auto& named) {
        return named.second.find(name) != std::string::npos;
      };
      if (!tokenizer.has_chat_template() ||
          std::ranges::any_of(tokenizer.files().chat_templates, mentions))
        continue;
      throw InputError(
          "data.chat_template_kwargs.{}: the chat template has no such variable; remove the key",
          name);
    }
    prompting.template_kwargs.update(kwargs);
  }
  prompting.tokenize_apart = data.tokenize_apart;
  prompting.columns = named_roles(data.columns);
  prompting.derive = Json::object();
  for (const auto& [column, source] : data.derive) prompting.derive[column] = source;
  return prompting;
}

text::Prompting prompting_of(const config::Config& config, const text::Tokenizer& tokenizer) {
  text::Prompting prompting = stated_prompting(config, tokenizer);
  if (reads_date(tokenizer)) prompting.date = local_date(std::time(nullptr));
  prompting.labels = config.task == "reward" ? find_classes(config, tokenizer.prompting().labels)
                                             : config::Names();
  const text::Tokenizer stated = tokenizer.with_prompting(prompting);
  const Settings settings = make_settings(config, &stated, {});
  Pattern pattern;
  try {
    pattern = find_pattern(config, settings);
  } catch (const InputError&) {
    return prompting;
  }
  follow(pattern, config, prompting);
  if (!tokenizer.files().chat_templates.contains("default") || !text::leaves_replies_open(stated))
    return prompting;
  prompting.closes_replies = tokenizer.eos_id().has_value();
  if (!prompting.closes_replies && prompting.form == PromptForm::kChat) {
    throw InputError(
        "the chat template ends a reply with no special token, and the tokenizer has no EOS to "
        "stop at; set `eos_token` in its tokenizer_config.json");
  }
  return prompting;
}

bool reads_date(const text::Tokenizer& tokenizer) {
  return std::ranges::any_of(tokenizer.files().chat_templates, [](const auto& named) {
    return named.second.find("strftime_now") != std::string::npos;
  });
}

std::string local_date(std::time_t time) {
  std::tm local{};
  localtime_r(&time, &local);
  return fmt::format("{:04}-{:02}-{:02}", local.tm_year + 1900, local.tm_mon + 1, local.tm_mday);
}

}  // namespace hone::data
