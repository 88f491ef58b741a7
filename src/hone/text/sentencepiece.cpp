#include "hone/text/sentencepiece.h"

#include <sentencepiece_model.pb.h>

#include <algorithm>
#include <cmath>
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

using Piece = sentencepiece::ModelProto::SentencePiece;
using sentencepiece::TrainerSpec;

// What the conversion needs of a model.
struct Spec {
  struct Token {
    std::string text;
    float score;
    Piece::Type kind;
  };

  explicit Spec(std::string_view bytes) {
    sentencepiece::ModelProto model;
    if (!model.ParseFromString(bytes)) refuse_model();
    for (const Piece& piece : model.pieces()) {
      check_utf8(piece.piece());
      if (!std::isfinite(piece.score())) refuse_model();
      tokens.push_back({std::string(piece.piece()), piece.score(), piece.type()});
    }
    const TrainerSpec& trainer = model.trainer_spec();
    algorithm = trainer.model_type();
    byte_fallback = trainer.byte_fallback();
    named_ids = {{"unk_token", trainer.unk_id()},
                 {"bos_token", trainer.bos_id()},
                 {"eos_token", trainer.eos_id()},
                 {"pad_token", trainer.pad_id()}};
    const sentencepiece::NormalizerSpec& normalizer = model.normalizer_spec();
    character_map = normalizer.precompiled_charsmap();
    adds_space = normalizer.add_dummy_prefix();
    trims_spaces = normalizer.remove_extra_whitespaces();

    if (!has_token(trainer.unk_id()) || !model.has_trainer_spec()) refuse_model();
    if ((algorithm != TrainerSpec::UNIGRAM && algorithm != TrainerSpec::BPE) ||
        trainer.treat_whitespace_as_suffix() || !normalizer.escape_whitespaces()) {
      throw InputError("only BPE and unigram models that mark a space before a word are supported");
    }
  }

  bool has_token(int32_t id) const { return id >= 0 && id < std::ssize(tokens); }

  std::vector<Token> tokens;
  std::map<std::string, int32_t> named_ids;
  std::string character_map;
  TrainerSpec::ModelType algorithm;
  bool byte_fallback;
  bool adds_space;
  bool trims_spaces;
};

// SentencePiece joins the two neighbours that make the token with the highest score. As a list of
// merges, that is every way to cut each token in two.
LargeJson merges_of(const Spec& spec) {
  std::unordered_map<std::string_view, float> scores;
  for (const auto& [text, score, kind] : spec.tokens) {
    if (kind == Piece::NORMAL) scores[text] = score;
  }
  struct Merge {
    float score;
    std::string_view left, right;
  };
  std::vector<Merge> merges;
  for (const auto& [text, score, kind] : spec.tokens) {
    for (size_t cut = 1; kind == Piece::NORMAL && cut < text.size(); ++cut) {
      const std::string_view whole = text;
      const Merge merge{score, whole.substr(0, cut), whole.substr(cut)};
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
  if (spec.algorithm == TrainerSpec::UNIGRAM) {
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
    tokens.push_back({spec.tokens[id].text, id});
  }
  return tokens;
}

}  // namespace

void hone_convert_sentencepiece(std::string_view model, Json& config, std::string& converted) {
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
    if (kind != Piece::UNKNOWN && kind != Piece::CONTROL && kind != Piece::USER_DEFINED) continue;
    file["added_tokens"].push_back(json_of({text, id, kind != Piece::USER_DEFINED}));
  }

  const bool starts = is_llama || name.starts_with("GemmaTokenizer");
  file["post_processor"] = template_around(added_around(spec, config, "bos_token", starts),
                                           added_around(spec, config, "eos_token", false));
  converted = file.dump();
}

}  // namespace hone::text
