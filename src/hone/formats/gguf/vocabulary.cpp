#include <algorithm>
#include <array>
#include <unordered_map>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/base/strings.h"
#include "hone/formats/gguf/parts.h"
#include "hone/text/chat.h"
#include "hone/text/tokenizer_edits.h"
#include "hone/text/tokenizer_files.h"
#include "hone/text/word_model.h"

namespace hone::formats::gguf {

namespace {

using text::LargeJson;

enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

[[noreturn]] void refuse_tokenizer(std::string_view part) {
  throw InputError("--format gguf: llama.cpp cannot run {}; use --format hf", part);
}

std::vector<LargeJson> steps_in(const LargeJson& stage, const char* list) {
  if (stage.is_null()) return {};
  if (stage.at("type") != "Sequence") return {stage};
  std::vector<LargeJson> steps;
  for (const LargeJson& child : stage.at(list))
    std::ranges::copy(steps_in(child, list), std::back_inserter(steps));
  return steps;
}

// llama.cpp does not read a pattern from the file, but has a name for each that it knows.
std::string splitting_name(const std::vector<LargeJson>& steps, bool ignores_merges) {
  const auto words_with = [](const char* digits) {
    return fmt::format(
        R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)",
        digits);
  };
  const LargeJson& last = steps.back();
  if (last.value("add_prefix_space", true))
    refuse_tokenizer("a byte-level tokenizer that adds a space");
  if (last.value("use_regex", true) && !ignores_merges) {
    if (steps.size() == 1) return "gpt-2";
    if (steps.size() == 2 && steps[0].value("individual_digits", false)) return "smollm";
  } else if (steps.size() == 2 && steps[0].contains("pattern")) {
    const std::string pattern = steps[0]["pattern"].value("Regex", "");
    if (pattern == words_with(R"(\p{N}{1,3})")) return ignores_merges ? "llama-bpe" : "smaug-bpe";
    if (pattern == words_with(R"(\p{N})") && !ignores_merges) return "qwen2";
    // These two keep a capital letter with the small ones after it.
    if (pattern.starts_with(R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll})")) {
      return pattern.find("'ll") == std::string::npos ? "tekken" : "gpt-4o";
    }
  }
  refuse_tokenizer("this tokenizer's way of splitting words");
}

std::vector<std::pair<std::string, std::string>> merge_pairs(const LargeJson& model) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const LargeJson& merge : model.at("merges")) {
    if (merge.is_array()) {
      pairs.emplace_back(merge[0], merge[1]);
    } else {
      const auto& both = merge.get_ref<const std::string&>();
      pairs.emplace_back(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1));
    }
  }
  return pairs;
}

void add_merges(Writer& writer, const LargeJson& model, const std::vector<LargeJson>& splitting) {
  std::vector<std::string> merges;
  for (const auto& [left, right] : merge_pairs(model))
    merges.push_back(fmt::format("{} {}", left, right));
  writer.set_text("tokenizer.ggml.model", "gpt2");
  writer.set_text(
      "tokenizer.ggml.pre",
      merges.empty() ? "gpt-2" : splitting_name(splitting, model.value("ignore_merges", false)));
  // It wants at least one. No text gives this one, since a space is never spelled as itself.
  if (merges.empty()) merges.emplace_back("▁ ▁");
  writer.set_list("tokenizer.ggml.merges", merges);
}

// As in SentencePiece, llama.cpp makes the token with the highest score first.
void add_scores(Writer& writer, const LargeJson& model, const std::vector<std::string>& tokens) {
  std::unordered_map<std::string, float> by_token;
  for (const auto& [left, right] : merge_pairs(model))
    by_token.try_emplace(left + right, -std::ssize(by_token));
  std::vector<float> scores;
  for (const std::string& token : tokens) {
    const auto found = by_token.find(token);
    scores.push_back(found != by_token.end() ? found->second : -1e9F);
  }
  writer.set_text("tokenizer.ggml.model", "llama");
  writer.set_text("tokenizer.ggml.pre", "default");
  writer.set_list("tokenizer.ggml.scores", scores);
}

void add_special_ids(Writer& writer, const text::Tokenizer& tokenizer,
                     const std::vector<int32_t>& stop_ids) {
  const auto set_id = [&](const char* name, std::optional<int32_t> id) {
    if (id) writer.set_count(fmt::format("tokenizer.ggml.{}_token_id", name), *id);
  };
  const text::NamedTexts& named = tokenizer.files().named_tokens;
  const auto named_id = [&](const char* name) {
    return named.contains(name) ? tokenizer.id_of(named.at(name)) : std::nullopt;
  };
  const std::optional<int32_t> turn_end = text::end_of_turn_id(tokenizer);
  set_id("bos", tokenizer.bos_id() ? tokenizer.bos_id() : tokenizer.eos_id());
  set_id("eos", tokenizer.eos_id());
  set_id("eot", turn_end);
  set_id("unknown", named_id("unk_token"));
  set_id("padding", named_id("pad_token"));
  const auto other = std::ranges::find_if(
      stop_ids, [&](int32_t id) { return id != tokenizer.eos_id() && id != turn_end; });
  if (other != stop_ids.end()) set_id("eom", *other);

  const std::vector<int32_t> with_ends = tokenizer.encode("a");
  const std::vector<int32_t> bare = tokenizer.encode("a", false);
  writer.set_flag("tokenizer.ggml.add_bos_token", with_ends.front() != bare.front());
  writer.set_flag("tokenizer.ggml.add_eos_token", with_ends.back() != bare.back());
  writer.set_flag("tokenizer.ggml.add_space_prefix",
                  tokenizer.token_text(bare.front()).starts_with(' '));
}

}  // namespace

std::string name_for_llama_cpp(const std::string& name, const text::Tokenizer& tokenizer) {
  // Under that name, special tokens swallow the white space after them, and a file that lacks one
  // of these tokens does not load.
  constexpr std::array kNeeded = {"</s>", "<s>", "<unk>", "<|endoftext|>"};
  const bool is_phi3 = std::ranges::any_of(tokenizer.added_tokens(), &text::AddedToken::rstrip) &&
                       std::ranges::all_of(kNeeded, [&](const char* token) {
                         return tokenizer.id_of(token).has_value();
                       });
  const auto mention = [](const std::string& text) {
    return std::min(lowercase(text).find("phi3"), lowercase(text).find("phi-3"));
  };
  if (is_phi3) return mention(name) == std::string::npos ? name + " (Phi-3)" : name;
  std::string other = name;
  while (mention(other) != std::string::npos) other.insert(mention(other) + 3, " ");
  return other;
}

void add_tokenizer(Writer& writer, const text::Tokenizer& tokenizer, int64_t vocab_size,
                   const std::vector<int32_t>& stop_ids) {
  const LargeJson file = LargeJson::parse(tokenizer.files().tokenizer_json);
  const LargeJson& model = file.at("model");
  const std::vector<LargeJson> splitting =
      steps_in(file.value("pre_tokenizer", LargeJson()), "pretokenizers");
  const bool is_byte_level = !splitting.empty() && splitting.back().at("type") == "ByteLevel";
  if (!model.contains("merges") || !(is_byte_level || model.value("byte_fallback", false))) {
    refuse_tokenizer("a tokenizer that is neither byte-level BPE nor BPE with byte fallback");
  }
  for (const LargeJson& step : steps_in(file.value("normalizer", LargeJson()), "normalizers")) {
    if (step.at("type") != "Precompiled") continue;
    log::warn(
        "llama.cpp does not normalise text as this tokenizer does, so rare characters may get "
        "other ids");
  }

  std::vector<std::string> tokens(vocab_size);
  std::vector<int32_t> types(vocab_size, kUnused);
  for (int64_t id = 0; id < vocab_size; ++id) tokens[id] = fmt::format("[PAD{}]", id);
  const auto set = [&](int64_t id, const std::string& token, TokenType type) {
    // Gemma 3's tokenizer has a token for images that its text models have no row for.
    if (id >= vocab_size) return;
    tokens[id] = token;
    types[id] = type;
  };
  for (const auto& [token, id] : model.at("vocab").items()) {
    set(id, token, !is_byte_level && text::fallback_byte(token) ? kByte : kNormal);
  }
  if (is_byte_level) {
    add_merges(writer, model, splitting);
  } else {
    add_scores(writer, model, tokens);
  }
  for (const text::AddedToken& token : tokenizer.added_tokens()) {
    set(token.id, std::string(tokenizer.token_text(token.id)),
        token.special ? kControl : kUserDefined);
  }
  writer.set_list("tokenizer.ggml.tokens", tokens);
  writer.set_list("tokenizer.ggml.token_type", types);
  add_special_ids(writer, tokenizer, stop_ids);
  for (const auto& [name, source] : tokenizer.exported_templates()) {
    writer.set_text(
        name == "default" ? "tokenizer.chat_template" : "tokenizer.chat_template." + name, source);
  }
}

}  // namespace hone::formats::gguf
