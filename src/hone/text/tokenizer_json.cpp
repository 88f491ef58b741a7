#include "hone/text/tokenizer_json.h"

#include <simdjson.h>

#include <algorithm>
#include <map>
#include <optional>

#include "hone/base/error.h"
#include "hone/base/json.h"

namespace hone::text {
namespace {

using simdjson::dom::array;
using simdjson::dom::element;
using simdjson::dom::object;

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> what, Args&&... args) {
  throw InputError("{} is not supported; use a model with a byte-level BPE tokenizer",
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

std::vector<Normalizer> read_normalizers(element root) {
  std::vector<Normalizer> normalizers;
  for (const element step : steps_of(find(root, "normalizer"), "normalizers")) {
    const std::string_view type = type_of(step);
    if (type != "NFC" && type != "NFD" && type != "NFKC" && type != "NFKD") {
      refuse("the normalizer {}", type);
    }
    normalizers.push_back({.compose = type.ends_with('C'), .compatibility = type[2] == 'K'});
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
  if (type != "Split") refuse("the pre-tokenizer {}", type);
  const element pattern = get(step, "pattern");
  const auto literal = find<std::string_view>(pattern, "String");
  return {literal ? Pattern::literal(*literal) : Pattern(get<std::string_view>(pattern, "Regex")),
          read_behavior(step), flag(step, "invert")};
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
    } else {
      steps.emplace_back(read_split(step));
    }
  }
  return alphabet;
}

void check_decoder(element root, Bpe::Alphabet alphabet) {
  const std::string_view expected = alphabet == Bpe::Alphabet::kBytes ? "ByteLevel" : "Fuse";
  for (const element step : steps_of(find(root, "decoder"), "decoders")) {
    if (type_of(step) != expected && type_of(step) != "Fuse") {
      refuse("the decoder {}", type_of(step));
    }
  }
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

void check_model(element model) {
  const auto type = find<std::string_view>(model, "type");
  if (type ? *type != "BPE" : !find(model, "merges")) {
    refuse("the model {}", type.value_or("without merges"));
  }
  if (flag(model, "byte_fallback")) refuse("byte_fallback (a SentencePiece tokenizer)");
  if (find<double>(model, "dropout").value_or(0) != 0) refuse("BPE dropout");
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!find<std::string_view>(model, key).value_or("").empty()) refuse("{}", key);
  }
}

Bpe read_model(element model, Bpe::Alphabet alphabet) {
  const auto tokens = get<object>(model, "vocab");
  if (tokens.size() > Vocabulary::kMaxIds) refuse("a vocabulary of {} tokens", tokens.size());
  Vocabulary vocabulary(tokens.size());
  for (const auto [token, id] : tokens) vocabulary.add(token, to_id(id));
  std::vector<Bpe::MergeRule> rules;
  for (const element merge : get<array>(model, "merges")) rules.push_back(read_merge(merge));
  Bpe bpe(std::move(vocabulary), rules, {alphabet, flag(model, "ignore_merges")});
  if (find(model, "unk_token") && !bpe.covers_every_byte()) refuse("a model that needs unk_token");
  return bpe;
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
    }
    if (texts != 1) refuse("a TemplateProcessing that holds the text {} times", texts);
  }
}

}  // namespace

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
                    read_model(model, alphabet)};
  read_post_processors(root, pipeline);
  check_decoder(root, alphabet);
  return pipeline;
}

}  // namespace hone::text
