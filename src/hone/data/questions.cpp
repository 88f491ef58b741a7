#include "hone/data/questions.h"

#include "hone/base/error.h"
#include "hone/config/node.h"
#include "hone/data/preferences.h"
#include "hone/data/splits.h"
#include "hone/data/user_prompt.h"
#include "hone/text/chat.h"

namespace hone::data {
namespace {

// Of a chat that goes on after its last call of a tool, that call is what is asked for: it is the
// reply to the user's last message.
void ask_for_last_turn(Question& question, Chat chat, const text::Tokenizer& tokenizer) {
  Json& messages = chat.messages;
  size_t reply = messages.size();
  for (size_t i = messages.size(); i-- > chat.first_scored_message;) {
    if (messages[i]["role"] == "assistant" && !messages[i].contains("weight")) reply = i;
    if (messages[i]["role"] == "user" && reply < messages.size()) break;
  }
  if (reply == 0 || reply == messages.size())
    throw InputError("the chat has no question with an answer; add one or remove the row");
  question.reply = messages[reply];
  messages.erase(messages.begin() + static_cast<ptrdiff_t>(reply), messages.end());
  Prompt& prompt = question.prompt;
  prompt.tokens =
      text::encode_chat(tokenizer, messages, {true, &chat.tools, &chat.template_kwargs});
  prompt.text = chat.first_scored_message > 0 && messages.back()["role"] == "user"
                    ? messages.back()["content"]
                    : messages;
  prompt.messages = std::move(messages);
  prompt.tools = std::move(chat.tools);
}

Question question_in(Json row, const Settings& settings) {
  Content content = settings.kind == RowKind::kPairs ? std::move(read_preference(row, settings)[0])
                                                     : read_example(row, settings);
  Question question;
  if (auto* chat = std::get_if<Chat>(&content)) {
    ask_for_last_turn(question, std::move(*chat), *settings.tokenizer);
  } else if (const auto* pair = std::get_if<Pair>(&content)) {
    question.prompt.text = pair->prompt;
    question.prompt.tokens = settings.tokenize_apart
                                 ? encode_raw_prompt(*settings.tokenizer, pair->prompt)
                                 : encode_plain_prompt(pair->prompt, settings);
    question.reply = {{"role", "assistant"}, {"content", pair->completion}};
  } else {
    throw InputError(
        "eval.metrics needs a prompt to answer, and the row is one text; give data.eval rows with "
        "`prompt` and `completion`");
  }
  question.prompt.columns = std::move(row);
  return question;
}

void add_questions(std::vector<Question>& questions, const Example& example,
                   const Settings& settings) {
  for (const std::string& line : config::split(example.row, "\n")) {
    if (line.empty()) continue;
    Json kept = Json::parse(line);
    const std::string origin = kept[1];
    if (settings.kind == RowKind::kJudged && example.label == 0) continue;  // No right answer.
    try {
      questions.emplace_back(question_in(std::move(kept[0]), settings)).prompt.origin = origin;
    } catch (const InputError& error) {
      throw InputError("{}: {}", origin, error.what());
    }
  }
}

}  // namespace

config::Named<std::vector<Question>> load_questions(const config::Config& config,
                                                    const text::Tokenizer& tokenizer,
                                                    ModelLimits limits, int threads) {
  const Settings settings = make_settings(config, &tokenizer, limits);
  config::Named<std::vector<Question>> sets;
  for (const auto& [name, rows] : load_eval_rows(config, &tokenizer, limits, threads)) {
    std::vector<Question>& questions = sets.emplace_back(name, std::vector<Question>()).second;
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (settings.kind == RowKind::kPrompts) {
        questions.push_back({Prompt::of(rows.example(i))});
      } else {
        add_questions(questions, rows.example(i), settings);
      }
    }
    if (!questions.empty()) continue;
    throw InputError(
        "eval.metrics: the set `{}` has no prompts to answer; give data.eval rows with `prompt` "
        "and "
        "`completion`",
        name);
  }
  return sets;
}

}  // namespace hone::data
