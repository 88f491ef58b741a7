#include "hone/data/tokenizers.h"

#include <algorithm>
#include <chrono>
#include <vector>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/config/load.h"
#include "hone/config/text_file.h"
#include "hone/data/content.h"
#include "hone/data/derive.h"
#include "hone/data/paths.h"
#include "hone/data/prompting.h"
#include "hone/data/readers/reader.h"
#include "hone/hub/runs.h"
#include "hone/text/jinja/parser.h"
#include "hone/text/tokenizer_files.h"
#include "hone/text/unicode.h"

namespace hone::data {
namespace {

// The files, for training and evaluation, that may hold text.
std::vector<std::pair<fs::path, Settings>> text_files(const config::Data& data) {
  std::vector<std::pair<fs::path, Settings>> files;
  const auto add = [&](const config::Source& source, Purpose purpose) {
    if (source.path == config::Data::kSynthetic) return;
    for (const fs::path& file : find_files(source.path, purpose)) {
      if (!is_token_file(file)) files.emplace_back(file, reading_settings(data).of(source));
    }
  };
  for (const config::Source& source : data.train) add(source, Purpose::kTraining);
  for (const auto& [name, sources] : data.eval) {
    for (const std::string& source : sources) add({.path = source}, Purpose::kEvaluation);
  }
  return files;
}

class Alphabet {
 public:
  // Chats need a template, which a tokenizer of characters lacks.
  void add(const Content& content) {
    if (const auto* plain = std::get_if<PlainText>(&content)) add_text(plain->text);
    if (const auto* pair = std::get_if<Pair>(&content)) add_text(pair->prompt + pair->completion);
  }

  std::vector<char32_t> sorted() const {
    std::vector<char32_t> characters;
    for (char32_t character = 0; character < kCodePoints; ++character) {
      if (seen_[character]) characters.push_back(character);
    }
    return characters;
  }

 private:
  static constexpr char32_t kCodePoints = 0x110000;

  void add_text(std::string_view source) {
    for (size_t i = 0; i < source.size();) seen_[text::next_character(source, i)] = true;
  }

  std::vector<bool> seen_ = std::vector<bool>(kCodePoints);
};

text::Tokenizer gather_characters(const config::Data& data) {
  Alphabet alphabet;
  for (const auto& [file, settings] : text_files(data)) {
    const auto reader = open_derived_rows(file, settings);
    for (Row row; reader->next(row);) {
      try {
        alphabet.add(read_example(row.value, settings));
      } catch (const InputError& error) {
        throw InputError("{}: {}", locate(file, row.line), error.what());
      }
    }
  }
  const std::vector<char32_t> characters = alphabet.sorted();
  if (characters.empty()) {
    throw InputError(
        "tokenizer.source: `characters` takes its alphabet from plain text, and the data has none; "
        "give some, or use another tokenizer");
  }
  return text::Tokenizer::characters(characters);
}

// Runs of formats 1 and 2 have their prompting only in their config.
text::Prompting with_run_config(const text::Tokenizer& tokenizer, const fs::path& folder) {
  const hub::RunLayout run{fs::canonical(folder).parent_path()};
  if (!tokenizer.prompting().to_json().empty() || !hub::is_run(run.root) ||
      fs::canonical(folder) == run.base_model()) {
    return tokenizer.prompting();
  }
  return stated_prompting(config::load_resolved(run.config()), tokenizer);
}

text::Tokenizer tokenizer_in(const fs::path& folder) {
  const text::Tokenizer tokenizer = text::Tokenizer::load(folder);
  text::Prompting prompting = with_run_config(tokenizer, folder);
  prompting.date.clear();
  return tokenizer.with_prompting(std::move(prompting));
}

std::optional<text::Tokenizer> own_tokenizer(const config::Config& config) {
  const auto folder =
      config.model.source ? hub::find_tokenizer(*config.model.source) : std::nullopt;
  if (!folder) return std::nullopt;
  try {
    return tokenizer_in(*folder);
  } catch (const InputError& error) {
    if (!text_files(config.data).empty()) throw;
    log::warn("{}; going on without it, since the data needs no tokenizer", error.what());
    return std::nullopt;
  }
}

std::optional<text::Tokenizer> named_tokenizer(const config::Config& config) {
  if (!config.tokenizer.source) return own_tokenizer(config);
  const std::string& source = *config.tokenizer.source;
  if (source == config::Tokenizer::kBytes) return text::Tokenizer::bytes();
  if (source == config::Tokenizer::kCharacters) return gather_characters(config.data);
  if (const auto folder = hub::find_tokenizer(source)) return text::Tokenizer::load(*folder);
  throw InputError(
      "tokenizer.source: {} has no tokenizer; name a model that has a tokenizer.json, or use "
      "`bytes` or `characters`",
      source);
}

text::NamedTexts read_templates(const std::string& setting) {
  if (setting.find("{{") != std::string::npos || setting.find("{%") != std::string::npos) {
    return {{"default", setting}};
  }
  if (fs::is_regular_file(setting) || setting.ends_with(".jinja")) {
    return {{"default", config::read_text_file(setting)}};
  }
  const auto folder = hub::find_tokenizer(setting);
  text::NamedTexts templates =
      folder ? text::TokenizerFiles::read(*folder).chat_templates : text::NamedTexts();
  if (templates.empty()) throw InputError("{} has none; name an instruction-tuned model", setting);
  return templates;
}

text::NamedTexts checked_templates(const std::optional<std::string>& setting) {
  if (!setting) return {};
  try {
    text::NamedTexts templates = read_templates(*setting);
    for (const auto& [name, source] : templates) text::jinja::parse(source);
    return templates;
  } catch (const InputError& error) {
    throw InputError("tokenizer.chat_template: {}", error.what());
  }
}

}  // namespace

std::optional<text::Tokenizer> configured_tokenizer(const config::Config& config) {
  const config::Tokenizer& keys = config.tokenizer;
  const text::TokenizerChanges changes{keys.add_bos, !keys.add_eos.value_or(true),
                                       keys.special_tokens, checked_templates(keys.chat_template)};
  std::optional<text::Tokenizer> tokenizer = named_tokenizer(config);
  if (!changes.add_bos && !changes.drop_eos && changes.special_tokens.empty() &&
      !keys.chat_template) {
    return tokenizer;
  }
  if (!tokenizer) {
    throw InputError(
        "tokenizer: the model has none for these keys to change; set tokenizer.source");
  }
  try {
    return tokenizer->with(changes);
  } catch (const InputError& error) {
    throw InputError("tokenizer.{}", error.what());
  }
}

std::optional<text::Tokenizer> load_tokenizer(const config::Config& config) {
  const std::optional<text::Tokenizer> tokenizer = configured_tokenizer(config);
  if (!tokenizer) return std::nullopt;
  return tokenizer->with_prompting(prompting_of(config, *tokenizer));
}

text::Tokenizer load_run_tokenizer(const fs::path& folder) {
  text::Tokenizer tokenizer = text::Tokenizer::load(folder);
  text::Prompting prompting = tokenizer.prompting();
  if (!prompting.date.empty() || !reads_date(tokenizer)) return tokenizer;
  // Runs of formats 1 and 2 kept no date, but wrote this file on their first day.
  const auto written =
      std::chrono::file_clock::to_sys(fs::last_write_time(folder / "tokenizer.json"));
  prompting.date = local_date(std::chrono::system_clock::to_time_t(written));
  return tokenizer.with_prompting(std::move(prompting));
}

std::optional<text::Tokenizer> tokenizer_of(const std::string& source) {
  const std::optional<fs::path> folder = hub::find_tokenizer(source);
  return folder ? std::optional(tokenizer_in(*folder)) : std::nullopt;
}

}  // namespace hone::data
