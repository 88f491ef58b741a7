#include "hone/text/sentencepiece.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "hone/base/base64.h"
#include "hone/base/error.h"
#include "hone/text/tokenizer_edits.h"
#include "hone/text/unicode.h"

namespace hone::text {

namespace {

constexpr const char* kSpaceMark = "▁";

[[noreturn]] void refuse_model() {
  throw InputError(
      "not a SentencePiece model, or a damaged one; download it again, or use the model's "
      "tokenizer.json");
}

// One protocol-buffer message. SentencePiece's library keeps its schema to itself, and a dozen
// fields of it are all that is needed.
class Message {
 public:
  explicit Message(std::string_view rest) {
    while (!rest.empty()) {
      const uint64_t tag = take_number(rest);
      Field field;
      switch (tag & 7) {
        case 0:
          field.number = take_number(rest);
          break;
        case 1:
          take(rest, 8);
          break;
        case 2:
          field.bytes = take(rest, take_number(rest));
          break;
        case 5:
          std::memcpy(&field.number, take(rest, 4).data(), 4);
          break;
        default:
          refuse_model();
      }
      fields_[tag >> 3].push_back(field);
    }
  }

  std::vector<std::string_view> all(uint64_t id) {
    std::vector<std::string_view> values;
    for (const Field& field : fields_[id]) values.push_back(field.bytes);
    return values;
  }

  std::string_view bytes(uint64_t id) {
    return fields_[id].empty() ? "" : fields_[id].back().bytes;
  }

  int32_t number(uint64_t id, int32_t fallback) {
    return fields_[id].empty() ? fallback : static_cast<int32_t>(fields_[id].back().number);
  }

 private:
  struct Field {
    uint64_t number = 0;
    std::string_view bytes;
  };

  static std::string_view take(std::string_view& rest, uint64_t size) {
    if (size > rest.size()) refuse_model();
    const std::string_view front = rest.substr(0, size);
    rest.remove_prefix(size);
    return front;
  }

  static uint64_t take_number(std::string_view& rest) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(take(rest, 1)[0]);
      number |= uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return number;
    }
    refuse_model();
  }

  std::map<uint64_t, std::vector<Field>> fields_;
};

// The numbers are those of sentencepiece_model.proto.
struct Spec {
  enum Kind { kNormal = 1, kUnknown, kControl, kUserDefined };
  enum Algorithm { kUnigram = 1, kBpe };

  struct Token {
    std::string_view text;
    float score;
    int32_t kind;
  };

  explicit Spec(std::string_view bytes) {
    Message model(bytes);
    for (const std::string_view entry : model.all(1)) {
      Message token(entry);
      tokens.push_back(
          {token.bytes(1), std::bit_cast<float>(token.number(2, 0)), token.number(3, kNormal)});
      check_utf8(tokens.back().text);
      if (!std::isfinite(tokens.back().score)) refuse_model();
    }
    Message trainer(model.bytes(2));
    algorithm = trainer.number(3, kUnigram);
    byte_fallback = trainer.number(35, 0) != 0;
    named_ids = {{"unk_token", trainer.number(40, 0)},
                 {"bos_token", trainer.number(41, 1)},
                 {"eos_token", trainer.number(42, 2)},
                 {"pad_token", trainer.number(43, -1)}};
    Message normalizer(model.bytes(3));
    character_map = normalizer.bytes(2);
    adds_space = normalizer.number(3, 1) != 0;
    trims_spaces = normalizer.number(4, 1) != 0;

    if (!has_token(named_ids.at("unk_token")) || model.all(2).empty()) refuse_model();
    if ((algorithm != kUnigram && algorithm != kBpe) || trainer.number(24, 0) != 0 ||
        normalizer.number(5, 1) == 0) {
      throw InputError("only BPE and unigram models that mark a space before a word are supported");
    }
  }

  bool has_token(int32_t id) const { return id >= 0 && id < std::ssize(tokens); }

  std::vector<Token> tokens;
  std::map<std::string, int32_t> named_ids;
  std::string_view character_map;
  int32_t algorithm;
  bool byte_fallback;
  bool adds_space;
  bool trims_spaces;
};

// SentencePiece joins the two neighbours that make the token with the highest score. As a list of
// merges, that is every way to cut each token in two.
LargeJson merges_of(const Spec& spec) {
  std::unordered_map<std::string_view, float> scores;
  for (const auto& [text, score, kind] : spec.tokens) {
    if (kind == Spec::kNormal) scores[text] = score;
  }
  struct Merge {
    float score;
    std::string_view left, right;
  };
  std::vector<Merge> merges;
  for (const auto& [text, score, kind] : spec.tokens) {
    for (size_t cut = 1; kind == Spec::kNormal && cut < text.size(); ++cut) {
      const Merge merge{score, text.substr(0, cut), text.substr(cut)};
      if (scores.contains(merge.left) && scores.contains(merge.right)) merges.push_back(merge);
    }
  }
  // Among equals, lengthening a token comes first: that is SentencePiece's leftmost pair.
  std::ranges::stable_sort(merges, std::greater(), [](const Merge& merge) {
    return std::tuple(merge.score, merge.left.size(), merge.right.size());
  });
  LargeJson list = LargeJson::array();
  for (const Merge& merge : merges) list.push_back(LargeJson::array({merge.left, merge.right}));
  return list;
}

LargeJson model_of(const Spec& spec) {
  const int32_t unknown = spec.named_ids.at("unk_token");
  LargeJson model = {{"byte_fallback", spec.byte_fallback}};
  if (spec.algorithm == Spec::kUnigram) {
    model.update({{"type", "Unigram"}, {"unk_id", unknown}});
    for (const auto& token : spec.tokens) model["vocab"].push_back({token.text, token.score});
    return model;
  }
  model.update({{"type", "BPE"}, {"unk_token", spec.tokens[unknown].text}, {"fuse_unk", true}});
  for (size_t id = 0; id < spec.tokens.size(); ++id) model["vocab"][spec.tokens[id].text] = id;
  model["merges"] = merges_of(spec);
  return model;
}

LargeJson replacing(const char* kind, const char* pattern, const char* content) {
  return {{"type", "Replace"}, {"pattern", {{kind, pattern}}}, {"content", content}};
}

LargeJson normalizer_of(const Spec& spec, bool prepends) {
  LargeJson steps = LargeJson::array();
  if (!spec.character_map.empty()) {
    steps.push_back(
        {{"type", "Precompiled"}, {"precompiled_charsmap", to_base64(spec.character_map)}});
  }
  if (spec.trims_spaces) {
    steps.push_back(replacing("Regex", " {2,}", " "));
    steps.push_back(replacing("Regex", R"(\A | \z)", ""));
  }
  if (prepends) steps.push_back({{"type", "Prepend"}, {"prepend", kSpaceMark}});
  steps.push_back(replacing("String", " ", kSpaceMark));
  return {{"type", "Sequence"}, {"normalizers", steps}};
}

LargeJson decoder_of(bool adds_space) {
  LargeJson steps = {
      replacing("String", kSpaceMark, " "), {{"type", "ByteFallback"}}, {{"type", "Fuse"}}};
  if (adds_space) steps.push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  return {{"type", "Sequence"}, {"decoders", steps}};
}

std::vector<AddedToken> added_around(const Spec& spec, const Json& config, const char* token,
                                     bool by_default) {
  const int32_t id = spec.named_ids.at(token);
  const Json stated = config.value(std::string("add_") + token, Json());
  std::vector<AddedToken> tokens;
  if (spec.has_token(id) && (stated.is_boolean() ? stated == true : by_default)) {
    tokens.push_back({std::string(spec.tokens[id].text), id});
  }
  return tokens;
}

}  // namespace

std::string convert_sentencepiece(std::string_view model, Json& config) {
  const Spec spec(model);
  for (const auto& [name, id] : spec.named_ids) {
    if (spec.has_token(id)) config.emplace(name, spec.tokens[id].text);
  }
  // transformers' class for Llama 2, Mistral and Phi-3 has its own rule for the first space.
  const Json declared = config.value("tokenizer_class", Json());
  const std::string name = declared.is_string() ? declared.get<std::string>() : "";
  const bool is_llama = name.starts_with("LlamaTokenizer");
  const bool adds_space = spec.adds_space && config.value("add_prefix_space", Json()) != false;

  LargeJson file = {{"version", "1.0"},
                    {"added_tokens", LargeJson::array()},
                    {"normalizer", normalizer_of(spec, adds_space && !is_llama)},
                    {"decoder", decoder_of(adds_space)},
                    {"model", model_of(spec)}};
  if (adds_space && is_llama) {
    file["pre_tokenizer"] = {
        {"type", "Metaspace"},
        {"replacement", kSpaceMark},
        {"split", false},
        {"prepend_scheme", config.value("legacy", Json()) == true ? "always" : "first"}};
  }
  for (int32_t id = 0; id < std::ssize(spec.tokens); ++id) {
    const auto& [text, score, kind] = spec.tokens[id];
    if (kind != Spec::kUnknown && kind != Spec::kControl && kind != Spec::kUserDefined) continue;
    file["added_tokens"].push_back(json_of({std::string(text), id, kind != Spec::kUserDefined}));
  }

  const bool starts = is_llama || name.starts_with("GemmaTokenizer");
  file["post_processor"] = template_around(added_around(spec, config, "bos_token", starts),
                                           added_around(spec, config, "eos_token", false));
  return file.dump();
}

}  // namespace hone::text
