#include "hone/data/prompts.h"

#include <sstream>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/data/cache.h"
#include "hone/data/content.h"
#include "hone/data/derive.h"
#include "hone/data/digest.h"
#include "hone/data/paths.h"
#include "hone/data/readers/reader.h"
#include "hone/data/user_prompt.h"
#include "hone/text/chat.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"

namespace hone::data {

namespace {

Layout layout_of_question(const Json& row, const Settings& settings) {
  config::Columns named = settings.columns;
  if (!settings.needs_named_columns && row.is_object()) {
    for (auto* name : {&named.text, &named.prompt, &named.messages}) {
      if (*name && find_column(row, **name) == nullptr) name->reset();
    }
  }
  Layout layout = find_prompt_layout(row, named, settings.chat);
  if (layout.form == Form::kText) layout = {.form = Form::kPair, .prompt = layout.text};
  if (layout.form == Form::kPair && settings.is_after_training &&
      settings.tokenizer->prompting().form == text::Prompting::Form::kHeadings) {
    layout.form = Form::kInstruction;
  }
  return layout;
}

Content question_in(const Layout& layout, const Settings& settings) {
  const Column& asked = layout.messages ? layout.messages : layout.prompt;
  if (!asked.is_filled() && !layout.context)
    throw InputError("the prompt is empty; write one or remove the row");
  Content content = read_content(layout, settings);
  auto* chat = std::get_if<Chat>(&content);
  if (chat == nullptr || !layout.messages) return content;
  while (!chat->messages.empty() && chat->messages.back()["role"] == "assistant")
    chat->messages.erase(chat->messages.size() - 1);
  return content;
}

// Whether an environment's first observation is all that the model is to be asked.
bool lacks_prompt(const Json& row, const Settings& settings) {
  if (!settings.may_lack_prompt || !row.is_object()) return false;
  try {
    const Layout layout = layout_of_question(row, settings);
    return !layout.messages.is_filled() && !layout.prompt.is_filled() && !layout.context;
  } catch (const InputError&) {
    if (!settings.named_columns().empty()) throw;
    return std::ranges::none_of(filled_columns(row), [&](const std::string& name) {
      return is_prompt_column(name, settings.columns) || name == "messages";
    });
  }
}

Chat empty_question(const Json& row, const Settings& settings) {
  Json asked = row;
  asked["messages"] = Json::array({Json{{"role", "user"}, {"content", ""}}});
  return std::get<Chat>(
      read_content(find_prompt_layout(asked, {.messages = "messages"}, true), settings));
}

void for_each_row(const fs::path& file, const Settings& settings,
                  const std::function<void(Row&)>& take) {
  const auto reader = open_derived_rows(file, settings);
  std::string whole;
  for (Row row; reader->next(row);) {
    if (is_text_file(file)) {
      whole += row.value.at("text").get_ref<const std::string&>();
    } else {
      take(row);
    }
  }
  std::istringstream lines(std::move(whole));
  std::string line;
  for (int64_t number = 1; std::getline(lines, line); ++number) {
    if (Row row{{{"prompt", line}}, number}; !trim(line).empty()) take(row);
  }
}

void read_each(const Files& source, const Settings& settings,
               const std::function<void(Prompt)>& take, const Json* variables) {
  if (settings.tokenizer == nullptr) {
    throw InputError("{}: prompts are text, but the model has no tokenizer; set tokenizer.source",
                     source.name);
  }
  for (const fs::path& file : source.paths) {
    if (is_token_file(file))
      throw InputError("{}: holds tokens, but prompts must be text or chats", file.string());
    for_each_row(file, settings, [&](Row& row) {
      try {
        Prompt prompt = read_prompt(std::move(row.value), settings, variables);
        prompt.origin = locate(file, row.line);
        take(std::move(prompt));
      } catch (const InputError& error) {
        throw InputError("{}: {}", locate(file, row.line), error.what());
      }
    });
  }
}

// `digest` leaves out where the prompt stands, so that a run's data may move.
Example example_of(const Prompt& prompt, Digest& digest) {
  digest.add(bytes_of(prompt.tokens), dump_json(prompt.columns));
  return {.tokens = prompt.tokens,
          .labels = std::vector(prompt.tokens.size(), kUnscored),
          .row = dump_json(Json::array(
              {prompt.text, prompt.messages, prompt.columns, prompt.origin, prompt.tools}))};
}

// Its note is the fingerprint, a space, and the place of the first prompt that was dropped.
void write_prompts(StoreWriter& writer, const Files& source, const Settings& settings) {
  Digest digest;
  Losses losses;
  std::string first_dropped;
  const int64_t limit = settings.longest_whole_row();
  const auto add = [&](const Prompt& prompt) {
    const int64_t size = std::ssize(prompt.tokens);
    if (size < limit) {
      writer.add(example_of(prompt, digest), 0);
    } else if (settings.refuses_overlong()) {
      throw InputError(
          "the prompt has {} tokens, which leave no room in the model's {} positions; shorten "
          "it, or set data.overlong: drop",
          size, limit);
    } else if (losses.dropped++ == 0) {
      first_dropped = prompt.origin;
    }
  };
  read_each(source, settings, add, nullptr);
  writer.finish(losses, {}, fmt::format("{} {}", digest.hex(), first_dropped));
}

}  // namespace

Prompt Prompt::of(const Example& example) {
  Json row = Json::parse(example.row);
  return {example.tokens, std::move(row[0]), std::move(row[1]), std::move(row[2]), row[3], row[4]};
}

std::vector<int32_t> encode_plain_prompt(const std::string& prompt, const Settings& settings) {
  const text::Tokenizer& tokenizer = *settings.tokenizer;
  if (settings.is_after_training) return encode_raw_prompt(tokenizer, prompt);
  std::vector<int32_t> ids = tokenizer.encode(prompt);
  text::drop_second_bos(tokenizer, ids);
  return ids;
}

Content read_question(const Json& row, const Settings& settings) {
  if (lacks_prompt(row, settings)) return empty_question(row, settings);
  return question_in(layout_of_question(row, settings), settings);
}

Prompt read_prompt(Json row, const Settings& settings, const Json* variables) {
  if (lacks_prompt(row, settings)) {
    const Chat chat = empty_question(row, settings);
    return {text::encode_chat(*settings.tokenizer, chat.messages, {true}), "", chat.messages,
            std::move(row)};
  }
  Layout layout = layout_of_question(row, settings);
  // The row may lack the column from which the run derived its prompts.
  Json framed;
  if (settings.is_after_training && layout.prompt.is_filled() && layout.prompt.value->is_string() &&
      !messages_in(layout.prompt)) {
    framed = Derivation(prompt_settings(*settings.tokenizer)).frame(*layout.prompt.value);
    layout.prompt.value = &framed;
  }
  Content content = question_in(layout, settings);
  Prompt prompt;
  if (auto* chat = std::get_if<Chat>(&content)) {
    if (variables != nullptr && variables->is_object()) chat->template_kwargs.update(*variables);
    prompt.tokens = text::encode_chat(*settings.tokenizer, chat->messages,
                                      {true, &chat->tools, &chat->template_kwargs});
    const bool is_text =
        layout.prompt && !messages_in(layout.prompt) && !layout.prompt.value->is_structured();
    prompt.text = is_text ? Json(text::spelled(*layout.prompt.value)) : chat->messages;
    prompt.messages = std::move(chat->messages);
    prompt.tools = std::move(chat->tools);
  } else {
    prompt.text = std::get<Pair>(content).prompt;
    prompt.tokens = encode_plain_prompt(std::get<Pair>(content).prompt, settings);
  }
  if (prompt.tokens.empty())
    throw InputError("the prompt has no tokens; write one or remove the row");
  settings.check_id(std::ranges::max(prompt.tokens));
  prompt.columns = std::move(row);
  return prompt;
}

void read_prompts(const std::string& source, const Settings& settings,
                  const std::function<void(Prompt)>& take, const Json* variables) {
  read_each({source, find_files(source)}, settings, take, variables);
}

Dataset synthetic_prompts(const Settings& settings, const Random& random) {
  if (settings.tokenizer == nullptr)
    throw InputError(
        "tokenizer.source: rewards score text, and the model has no tokenizer; name one");
  // They are held in memory, so long ones are few.
  const int64_t length = settings.max_length / 2;
  const int64_t count = std::clamp<int64_t>((1 << 18) / length, 1, 1024);
  const int64_t ids = std::min<int64_t>(settings.vocab_size, settings.tokenizer->vocab_size());
  std::vector<Example> rows;
  Digest digest;
  for (int64_t row = 0; row < count; ++row) {
    Prompt prompt{.origin = fmt::format("synthetic:{}", row + 1)};
    for (int64_t i = 0; i < length; ++i)
      prompt.tokens.push_back(static_cast<int32_t>(random.bits(row * length + i) % ids));
    prompt.text = settings.tokenizer->decode(prompt.tokens);
    prompt.columns = {
        {"prompt", prompt.text}, {"question", prompt.text}, {"answer", std::to_string(row % 10)}};
    rows.push_back(example_of(prompt, digest));
  }
  return Dataset(std::move(rows)).with_fingerprint(digest.hex());
}

Dataset load_prompts(const Files& source, const Settings& settings) {
  Digest recipe;
  recipe.add(settings.fingerprint());
  for (const fs::path& file : source.paths) recipe.add(file.string());  // Each row names its file.
  const Stored stored = cached(source.paths, recipe.hex(), [&](StoreWriter& writer) {
    write_prompts(writer, source, settings);
  });
  const Stats& stats = stored.dataset.stats();
  const size_t space = stored.note.find(' ');
  if (stats.rows == 0) {
    throw InputError("{}: {}", source.name,
                     stats.dropped == 0 ? "has no rows; add some"
                                        : "every prompt reaches data.max_length; raise it");
  }
  if (stats.dropped > 0) {
    log::warn(
        "{}: dropped this prompt and {} more, with {} tokens or more; raise data.max_length to "
        "keep them",
        stored.note.substr(space + 1), stats.dropped - 1, settings.longest_whole_row());
  }
  return stored.dataset.with_fingerprint(stored.note.substr(0, space));
}

}  // namespace hone::data
