#include "hone/data/encode.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "hone/base/error.h"
#include "hone/text/chat.h"
#include "hone/text/jinja/strings.h"

namespace hone::data {
namespace {

// The tokenizer needs forty times a text's size, so a long one goes in parts. Pre-tokenizers split
// before a space between two letters, so the parts have the tokens of the whole.
size_t end_of_part(std::string_view text) {
  constexpr size_t kPartBytes = size_t{1} << 20;
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  for (size_t at = text.find(' ', kPartBytes); at < text.size() - 1; at = text.find(' ', at + 1)) {
    if (is_letter(text[at - 1]) && is_letter(text[at + 1])) return at;
  }
  return text.size();
}

Example encode_text(const Settings& settings, std::string_view source, Piece piece) {
  const text::Tokenizer& tokenizer = *settings.tokenizer;
  if (source.empty() && piece.whole()) return {};
  std::vector<int32_t> ids;
  for (size_t at = 0, end = 0; at == 0 || at < source.size(); at = std::max<size_t>(end, 1)) {
    end = at + end_of_part(source.substr(at));
    const std::vector<int32_t> part = tokenizer.encode_part(
        source.substr(at, end - at), piece.first && at == 0, piece.last && end == source.size());
    ids.insert(ids.end(), part.begin(), part.end());
  }
  if (piece.first) text::drop_second_bos(tokenizer, ids);
  const std::optional<int32_t> eos = tokenizer.eos_id();
  if (settings.add_eos && piece.last && eos && (ids.empty() || ids.back() != *eos))
    ids.push_back(*eos);
  return {.tokens = std::move(ids)};
}

Example with_labels(text::ScoredTokens encoded) {
  Example example{.tokens = std::move(encoded.tokens)};
  example.labels.assign(example.tokens.size(), kUnscored);
  for (size_t i = 1; i < example.tokens.size(); ++i) {
    if (encoded.scored[i] != 0) example.labels[i] = example.tokens[i];
  }
  return example;
}

text::ScoredTokens encode_apart(const Settings& settings, const Pair& pair) {
  const text::Tokenizer& tokenizer = *settings.tokenizer;
  text::ScoredTokens encoded;
  const auto add = [&](const std::string& part, bool is_scored) {
    if (const auto bos = tokenizer.bos_id()) encoded.tokens.push_back(*bos);
    std::ranges::copy(tokenizer.encode(part, /*add_special_tokens=*/false),
                      std::back_inserter(encoded.tokens));
    if (const auto eos = tokenizer.eos_id(); eos && is_scored && settings.add_eos)
      encoded.tokens.push_back(*eos);
    encoded.scored.resize(encoded.tokens.size(), is_scored ? 1 : 0);
  };
  add(pair.prompt, false);
  add(pair.completion, true);
  return encoded;
}

// A prompt that has been through the template is answered as a turn, so the template's token ends
// it, whichever stop token the completion brings.
text::ScoredTokens encode_pair(const Settings& settings, const Pair& pair) {
  const text::Tokenizer& tokenizer = *settings.tokenizer;
  const bool is_turn = settings.chat_is_guessed && settings.add_eos &&
                       text::is_rendered_chat(tokenizer, pair.prompt);
  const std::optional<int32_t> end = is_turn ? text::end_of_turn_id(tokenizer) : std::nullopt;
  if (!end)
    return text::encode_completion(tokenizer, pair.prompt, pair.completion, settings.add_eos);
  std::string_view reply = pair.completion;
  for (const int32_t id : {tokenizer.eos_id().value_or(*end), *end}) {
    const std::string_view stop = tokenizer.token_text(id);
    const std::string_view trimmed = text::jinja::strip(reply, text::jinja::Side::kRight);
    if (trimmed.ends_with(stop)) reply = trimmed.substr(0, trimmed.size() - stop.size());
  }
  text::ScoredTokens encoded = text::encode_completion(tokenizer, pair.prompt, reply);
  encoded.tokens.back() = *end;
  return encoded;
}

std::vector<Example> tokenize(const Settings& settings, const Content& content, Piece piece) {
  const text::Tokenizer& tokenizer = *settings.tokenizer;
  if (const auto* plain = std::get_if<PlainText>(&content)) {
    return {encode_text(settings, plain->text, piece)};
  }
  if (const auto* pair = std::get_if<Pair>(&content)) {
    // Scoring the EOS alone would teach the model to say nothing.
    if (pair->completion.empty()) return {Example()};
    return {with_labels(settings.tokenize_apart ? encode_apart(settings, *pair)
                                                : encode_pair(settings, *pair))};
  }
  const Chat& chat = std::get<Chat>(content);
  if (chat.first_scored_message == chat.messages.size()) return {Example()};
  const text::TrainingOptions options{
      .tools = &chat.tools,
      .first_scored_message = chat.first_scored_message,
      .variables = &chat.template_kwargs,
      .continues = chat.continues,
      .splits = settings.split_chats && settings.kind == RowKind::kExamples};
  std::vector<Example> examples;
  for (text::ScoredTokens& row : text::encode_for_training(tokenizer, chat.messages, options))
    examples.push_back(with_labels(std::move(row)));
  return examples;
}

}  // namespace

std::vector<Example> encode(Content content, Piece piece, const Settings& settings) {
  if (auto* ready = std::get_if<Example>(&content)) return {std::move(*ready)};
  if (settings.tokenizer == nullptr) {
    throw InputError(
        "the row is text, but the model has no tokenizer; set tokenizer.source to `bytes`, "
        "`characters`, a hub id or a folder");
  }
  std::vector<Example> examples = tokenize(settings, content, piece);
  for (const Example& example : examples) {
    if (!example.tokens.empty()) settings.check_id(std::ranges::max(example.tokens));
  }
  return examples;
}

}  // namespace hone::data
