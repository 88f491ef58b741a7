#include "hone/text/tokenizer_json.h"

#include <fmt/ranges.h>
#include <simdjson.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "hone/base/base64.h"
#include "hone/base/error.h"
#include "hone/base/json.h"
#include "hone/text/unicode.h"
#include "hone/text/unigram.h"

namespace hone::text {
namespace {

using simdjson::dom::array;
using simdjson::dom::element;
using simdjson::dom::object;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr size_t kMaxStageSteps = 64;  // Each pre-tokenizer also takes a level of the stack.
constexpr size_t kMaxTokensAround = 64;
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> what, Args&&... args) {
  throw InputError("{} is not supported; use a model with a BPE or SentencePiece tokenizer",
                   fmt::format(what, std::forward<Args>(args)...));
}

// Nothing if the key is absent or null.
template <class T = element>
std::optional<T> find(element parent, std::string_view key) {
  element child;
  if (parent[key].get(child) != simdjson::SUCCESS || child.is_null()) return std::nullopt;
  if constexpr (std::is_same_v<T, element>) {
    return child;
  } else {
    T value{};
    if (child.get(value) != simdjson::SUCCESS) throw InputError("`{}` has the wrong type", key);
    return value;
  }
}

template <class T = element>
T get(element parent, std::string_view key) {
  if (const auto value = find<T>(parent, key)) return *value;
  throw InputError("`{}` is missing", key);
}

bool flag(element parent, std::string_view key, bool fallback = false) {
  return find<bool>(parent, key).value_or(fallback);
}

std::string_view type_of(element step) { return get<std::string_view>(step, "type"); }

int32_t to_id(element value) {
  int64_t id = -1;
  if (value.get(id) != simdjson::SUCCESS || id < 0 || id >= Vocabulary::kMaxIds) {
    throw InputError("the id {:.40} is not a whole number from 0 to {}", simdjson::minify(value),
                     Vocabulary::kMaxIds - 1);
  }
  return static_cast<int32_t>(id);
}

// The steps of a stage in order, with every Sequence opened.
std::vector<element> steps_of(std::optional<element> stage, std::string_view list_key) {
  if (!stage) return {};
  if (type_of(*stage) != "Sequence") return {*stage};
  std::vector<element> steps;
  for (const element child : get<array>(*stage, list_key)) {
    std::ranges::copy(steps_of(child, list_key), std::back_inserter(steps));
    if (steps.size() > kMaxStageSteps) {
      throw InputError("more than {} {}; combine some", kMaxStageSteps, list_key);
    }
  }
  return steps;
}

std::vector<AddedToken> read_added_tokens(element root) {
  std::vector<AddedToken> tokens;
  if (const auto list = find<array>(root, "added_tokens")) {
    for (const element token : *list) {
      const bool special = flag(token, "special");
      tokens.push_back({.content = std::string(get<std::string_view>(token, "content")),
                        .special = special,
                        .normalized = flag(token, "normalized", !special),
                        .single_word = flag(token, "single_word"),
                        .lstrip = flag(token, "lstrip"),
                        .rstrip = flag(token, "rstrip")});
    }
  }
  return tokens;
}

std::string text_at(element parent, std::string_view key) {
  return std::string(get<std::string_view>(parent, key));
}

Pattern read_pattern(element step) {
  const element pattern = get(step, "pattern");
  const auto literal = find<std::string_view>(pattern, "String");
  return literal ? Pattern::literal(*literal) : Pattern(get<std::string_view>(pattern, "Regex"));
}

std::vector<Normalizer> read_normalizers(element root) {
  std::vector<Normalizer> normalizers;
  for (const element step : steps_of(find(root, "normalizer"), "normalizers")) {
    const std::string_view type = type_of(step);
    if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
      normalizers.emplace_back(UnicodeForm{type.ends_with('C'), type[2] == 'K'});
    } else if (type == "Replace") {
      normalizers.emplace_back(Replace{read_pattern(step), text_at(step, "content")});
    } else if (type == "Prepend") {
      normalizers.emplace_back(Prepend{text_at(step, "prepend")});
    } else if (type == "Strip") {
      if (flag(step, "strip_left")) normalizers.emplace_back(Replace{Pattern(R"(\A\s+)")});
      if (flag(step, "strip_right")) {
        normalizers.emplace_back(Replace{Pattern(R"((?<!\s)\s++\z)")});
      }
    } else if (type == "Precompiled") {
      const auto compiled = from_base64(text_at(step, "precompiled_charsmap"));
      normalizers.emplace_back(CharacterMap(compiled.value_or("")));
    } else {
      refuse("the normalizer {}", type);
    }
  }
  return normalizers;
}

Split::Behavior read_behavior(element step) {
  using enum Split::Behavior;
  static const std::map<std::string_view, Split::Behavior> kBehaviors = {
      {"Isolated", kIsolated},
      {"Removed", kRemoved},
      {"Contiguous", kContiguous},
      {"MergedWithPrevious", kMergedWithPrevious},
      {"MergedWithNext", kMergedWithNext}};
  const std::string_view name = find<std::string_view>(step, "behavior").value_or("Isolated");
  if (!kBehaviors.contains(name)) refuse("the split behavior {}", name);
  return kBehaviors.at(name);
}

Split read_split(element step) {
  const std::string_view type = type_of(step);
  if (type == "Punctuation") return {Pattern(kPunctuation), read_behavior(step)};
  if (type == "Digits")
    return {Pattern(flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)")};
  if (type == "WhitespaceSplit") return {Pattern(R"(\s+)"), Split::Behavior::kRemoved};
  if (type != "Split") refuse("the pre-tokenizer {}", type);
  return {read_pattern(step), read_behavior(step), flag(step, "invert")};
}

Metaspace read_metaspace(element step) {
  using enum Metaspace::Prefix;
  const auto scheme = find<std::string_view>(step, "prepend_scheme").value_or("always");
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    refuse("the prepend_scheme {}", scheme);
  }
  const std::string mark = text_at(step, "replacement");
  // A longer one could hold spaces, which the next such step would multiply.
  if (std::ranges::count_if(mark, starts_character) != 1) {
    refuse("a Metaspace whose replacement is not one character");
  }
  if (scheme == "never" || !flag(step, "add_prefix_space", true)) return {mark, kNever};
  return {mark, scheme == "first" ? kFirst : kAlways};
}

// ByteLevel also respells the bytes. Here words stay bytes and the model takes them as such, which
// is the same as long as no later step looks at the spelling.
Bpe::Alphabet read_pre_tokenizers(element root, std::vector<PreTokenizer>& steps) {
  auto alphabet = Bpe::Alphabet::kCharacters;
  for (const element step : steps_of(find(root, "pre_tokenizer"), "pretokenizers")) {
    if (alphabet == Bpe::Alphabet::kBytes) {
      refuse("the pre-tokenizer {} after ByteLevel", type_of(step));
    }
    if (type_of(step) == "ByteLevel") {
      alphabet = Bpe::Alphabet::kBytes;
      if (flag(step, "add_prefix_space", true)) steps.emplace_back(PrefixSpace{});
      if (flag(step, "use_regex", true)) steps.emplace_back(Split{Pattern(kGpt2Words)});
    } else if (type_of(step) == "Metaspace") {
      const Metaspace metaspace = read_metaspace(step);
      steps.emplace_back(metaspace);
      if (flag(step, "split", true)) {
        steps.emplace_back(
            Split{Pattern::literal(metaspace.mark), Split::Behavior::kMergedWithNext});
      }
    } else {
      steps.emplace_back(read_split(step));
    }
  }
  return alphabet;
}

Decoding read_decoders(element root, Bpe::Alphabet alphabet) {
  Decoding decoding{.spelled_bytes = alphabet == Bpe::Alphabet::kBytes};
  for (const element step : steps_of(find(root, "decoder"), "decoders")) {
    const std::string_view type = type_of(step);
    if (type == "Fuse" || (type == "ByteLevel" && decoding.spelled_bytes)) continue;
    if (decoding.spelled_bytes) refuse("the decoder {}", type);
    if (type == "ByteFallback") {
      decoding.fallback_bytes = true;
    } else if (type == "Metaspace") {
      const Metaspace metaspace = read_metaspace(step);
      decoding.space_mark = metaspace.mark;
      decoding.drops_first_space = metaspace.prefix != Metaspace::Prefix::kNever;
    } else if (type == "Replace" && text_at(step, "content") == " ") {
      decoding.space_mark = text_at(get(step, "pattern"), "String");
    } else if (type == "Strip" && text_at(step, "content") == " " &&
               get<int64_t>(step, "start") <= 1 && get<int64_t>(step, "stop") == 0) {
      decoding.drops_first_space = get<int64_t>(step, "start") == 1;
    } else {
      refuse("the decoder {}", type);
    }
  }
  return decoding;
}

// A merge is written "a b" or ["a", "b"].
Bpe::MergeRule read_merge(element merge) {
  Bpe::MergeRule rule;
  if (std::string_view text; merge.get(text) == simdjson::SUCCESS) {
    const size_t space = text.find(' ');
    if (space != std::string_view::npos) return {text.substr(0, space), text.substr(space + 1)};
  } else if (array pair; merge.get(pair) == simdjson::SUCCESS && pair.size() == 2 &&
                         pair.at(0).get(rule.first) == simdjson::SUCCESS &&
                         pair.at(1).get(rule.second) == simdjson::SUCCESS) {
    return rule;
  }
  throw InputError("the merge {:.80} is not a pair of tokens", simdjson::minify(merge));
}

// Older files do not name the type.
bool is_unigram(element model) {
  const auto type = find<std::string_view>(model, "type");
  return type ? type == "Unigram" : find(model, "unk_id").has_value();
}

void check_model(element model) {
  const auto type = find<std::string_view>(model, "type");
  if (!is_unigram(model) && (type ? *type != "BPE" : !find(model, "merges"))) {
    refuse("the model {}", type.value_or("without merges"));
  }
  if (find<double>(model, "dropout").value_or(0) != 0) refuse("BPE dropout");
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!find<std::string_view>(model, key).value_or("").empty()) refuse("{}", key);
  }
}

std::unique_ptr<WordModel> read_bpe(element model, Bpe::Alphabet alphabet) {
  const auto tokens = get<object>(model, "vocab");
  if (tokens.size() > Vocabulary::kMaxIds) refuse("a vocabulary of {} tokens", tokens.size());
  Vocabulary vocabulary(tokens.size());
  for (const auto [token, id] : tokens) vocabulary.add(token, to_id(id));
  std::vector<Bpe::MergeRule> rules;
  for (const element merge : get<array>(model, "merges")) rules.push_back(read_merge(merge));
  const auto unknown = find<std::string_view>(model, "unk_token");
  const WordModel::Fallback fallback{flag(model, "byte_fallback"),
                                     unknown ? vocabulary.find(*unknown) : std::nullopt,
                                     flag(model, "fuse_unk")};
  auto bpe = std::make_unique<Bpe>(std::move(vocabulary), rules,
                                   Bpe::Options{alphabet, flag(model, "ignore_merges"), fallback});
  if (alphabet == Bpe::Alphabet::kBytes && (unknown || fallback.bytes) &&
      !bpe->covers_every_byte()) {
    refuse("a byte-level model that needs unk_token or byte_fallback");
  }
  return bpe;
}

std::unique_ptr<WordModel> read_unigram(element model, Bpe::Alphabet alphabet) {
  if (alphabet == Bpe::Alphabet::kBytes) refuse("Unigram after ByteLevel");
  const auto tokens = get<array>(model, "vocab");
  if (tokens.size() > Vocabulary::kMaxIds) refuse("a vocabulary of {} tokens", tokens.size());
  Vocabulary vocabulary(tokens.size());
  std::vector<double> scores;
  for (const element entry : tokens) {
    std::string_view token;
    if (entry.at(0).get(token) != simdjson::SUCCESS ||
        entry.at(1).get(scores.emplace_back()) != simdjson::SUCCESS) {
      throw InputError("{:.80} is not a token with its score", simdjson::minify(entry));
    }
    vocabulary.add(token, vocabulary.count());
  }
  WordModel::Fallback fallback{.bytes = flag(model, "byte_fallback"), .fuses_unknown = true};
  if (const auto id = find(model, "unk_id")) fallback.unknown_id = to_id(*id);
  if (fallback.unknown_id >= vocabulary.count()) throw InputError("unk_id has no token");
  return std::make_unique<Unigram>(std::move(vocabulary), std::move(scores), fallback);
}

// SentencePiece's files leave a whole text as one word. Cutting it before each space mark that no
// token can span changes no id, and gives short words that the model's cache knows.
void split_where_harmless(Pipeline& pipeline) {
  const std::string& mark = pipeline.decoding.space_mark;
  const Vocabulary& vocabulary = pipeline.model->vocabulary();
  if (mark.empty() || !vocabulary.find(mark)) return;
  std::set<char32_t> joined = {0};
  for (int32_t id = 0; id < vocabulary.id_limit(); ++id) {
    const std::string_view token = vocabulary.token(id);
    for (size_t at = token.find(mark, 1); at != std::string_view::npos;
         at = token.find(mark, at + 1)) {
      size_t before = at;
      joined.insert(previous_character(token, before));
    }
  }
  const std::vector<uint32_t> listed(joined.begin(), joined.end());
  size_t end = 0;
  const auto first = static_cast<uint32_t>(next_character(mark, end));
  if (end != mark.size() || listed.size() > 64) return;
  const std::string places =
      fmt::format(R"((?<![\x{{{:X}}}])\x{{{:X}}})", fmt::join(listed, "}\\x{"), first);
  pipeline.pre_tokenizers.emplace_back(Split{Pattern(places), Split::Behavior::kMergedWithNext});
}

void read_post_processors(element root, Pipeline& pipeline) {
  bool has_template = false;
  for (const element step : steps_of(find(root, "post_processor"), "processors")) {
    if (type_of(step) == "ByteLevel") continue;  // It changes no id.
    if (type_of(step) != "TemplateProcessing") refuse("the post-processor {}", type_of(step));
    if (std::exchange(has_template, true)) refuse("a second TemplateProcessing");
    int texts = 0;
    for (const element piece : get<array>(step, "single")) {
      const auto special = find(piece, "SpecialToken");
      if (!special) {
        ++texts;
        continue;
      }
      const element token = get(get(step, "special_tokens"), get<std::string_view>(*special, "id"));
      for (const element id : get<array>(token, "ids")) {
        (texts == 0 ? pipeline.prefix : pipeline.suffix).push_back(to_id(id));
      }
      if (pipeline.prefix.size() + pipeline.suffix.size() > kMaxTokensAround) {
        throw InputError("the post-processor adds more than {} tokens to a text; remove some",
                         kMaxTokensAround);
      }
    }
    if (texts != 1) refuse("a TemplateProcessing that holds the text {} times", texts);
  }
}

}  // namespace

std::string Decoding::text_of(std::string_view token) const {
  std::string text;
  if (spelled_bytes) {
    append_spelled_bytes(text, token);
    return text;
  }
  if (const auto byte = fallback_bytes ? fallback_byte(token) : std::nullopt) return {*byte};
  for (size_t at = 0;
       !space_mark.empty() && (at = token.find(space_mark)) != std::string_view::npos;) {
    text.append(token.substr(0, at)).append(" ");
    token.remove_prefix(at + space_mark.size());
  }
  return text.append(token);
}

Pipeline parse_tokenizer_json(const std::string& text) {
  simdjson::dom::parser parser;
  element root;
  auto error = parser.allocate(text.size(), kMaxJsonDepth);
  if (error == simdjson::SUCCESS) error = parser.parse(text).get(root);
  if (error != simdjson::SUCCESS) {
    throw InputError("not valid JSON ({}); download or save it again",
                     simdjson::error_message(error));
  }
  const element model = get(root, "model");
  check_model(model);
  std::vector<PreTokenizer> pre_tokenizers;
  const Bpe::Alphabet alphabet = read_pre_tokenizers(root, pre_tokenizers);
  Pipeline pipeline{read_added_tokens(root), read_normalizers(root), std::move(pre_tokenizers),
                    is_unigram(model) ? read_unigram(model, alphabet) : read_bpe(model, alphabet)};
  read_post_processors(root, pipeline);
  pipeline.decoding = read_decoders(root, alphabet);
  if (!flag(model, "ignore_merges")) split_where_harmless(pipeline);
  return pipeline;
}

}  // namespace hone::text
