#include "hone/data/encode.h"

#include <algorithm>
#include <utility>

#include "hone/base/error.h"
#include "hone/text/chat.h"

namespace hone::data {
namespace {

// The tokens that the tokenizer adds around a text belong only at the ends of the document.
std::vector<int32_t> encode_piece(const text::Tokenizer& tokenizer, std::string_view source,
                                  Piece piece) {
  if (piece.first == piece.last) return tokenizer.encode(source, piece.first);
  text::Encoding encoding = tokenizer.encode_with_offsets(source);
  const size_t cut = piece.first ? source.size() : 0;
  std::vector<int32_t> ids;
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    if (encoding.offsets[i] != text::ByteRange{cut, cut}) ids.push_back(encoding.ids[i]);
  }
  return ids;
}

Example encode_text(const text::Tokenizer& tokenizer, std::string_view source, Piece piece) {
  if (source.empty() && piece.whole()) return {};
  std::vector<int32_t> ids = encode_piece(tokenizer, source, piece);
  const std::optional<int32_t> eos = tokenizer.eos_id();
  if (piece.last && eos && (ids.empty() || ids.back() != *eos)) ids.push_back(*eos);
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

Example tokenize(const text::Tokenizer& tokenizer, const Content& content, Piece piece) {
  if (const auto* plain = std::get_if<PlainText>(&content)) {
    return encode_text(tokenizer, plain->text, piece);
  }
  if (const auto* pair = std::get_if<Pair>(&content)) {
    // Scoring the EOS alone would teach the model to say nothing.
    if (pair->completion.empty()) return {};
    return with_labels(text::encode_completion(tokenizer, pair->prompt, pair->completion));
  }
  const Chat& chat = std::get<Chat>(content);
  if (chat.first_scored_message == chat.messages.size()) return {};
  return with_labels(
      text::encode_for_training(tokenizer, chat.messages,
                                {.tools = chat.tools.empty() ? nullptr : &chat.tools,
                                 .first_scored_message = chat.first_scored_message}));
}

}  // namespace

Example encode(Content content, Piece piece, const Settings& settings) {
  if (auto* ready = std::get_if<Example>(&content)) return std::move(*ready);
  if (settings.tokenizer == nullptr) {
    throw InputError(
        "the row is text, but the model has no tokenizer; set tokenizer.source to `bytes`, "
        "`characters`, a hub id or a folder");
  }
  Example example = tokenize(*settings.tokenizer, content, piece);
  if (!example.tokens.empty()) settings.check_id(std::ranges::max(example.tokens));
  return example;
}

}  // namespace hone::data
