// A tokenizer.json: loaded, used and changed.
#include "hone/text/tokenizer.h"

#include "fuzz/target.h"
#include "hone/base/error.h"

namespace hone::fuzz {
namespace {

void read_tokenizer(std::string_view input) {
  constexpr std::string_view kText = " ab<s> a  b12,é\uFB01e\u0301\n😀</s>ab ";
  const auto tokenizer = text::Tokenizer::load(write_input("tokenizer.json", input));
  const text::Encoding encoding = tokenizer.encode_with_offsets(kText);
  text::StreamDecoder decoder(tokenizer);
  std::string streamed;
  for (const int32_t id : encoding.ids) {
    require(id >= 0 && id < tokenizer.vocab_size(), "the id {} has no token", id);
    streamed += decoder.push(id);
  }
  require(streamed + decoder.finish() == tokenizer.decode(encoding.ids), "streaming differs");
  for (const text::ByteRange range : encoding.offsets) {
    require(range.begin <= range.end && range.end <= kText.size(), "an offset is out of range");
  }
  tokenizer.encode_part(kText, false, true);
  tokenizer.with({.drop_eos = true, .special_tokens = {"<new>"}}).encode("a<new>");
}

constexpr const char* kByteLevel = R"json({
  "added_tokens": [{"id": 5, "content": "<s>", "special": true, "lstrip": true},
    {"content": "b1", "normalized": true, "single_word": true, "rstrip": true}],
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": " ?\\p{L}+|\\s+(?!\\S)"}, "behavior": "Isolated",
     "invert": false},
    {"type": "Digits", "individual_digits": true},
    {"type": "ByteLevel", "add_prefix_space": true, "use_regex": false}]},
  "post_processor": {"type": "ByteLevel"}, "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "ignore_merges": true, "merges": ["a b", ["Ġ", "ab"]],
    "vocab": {"a": 0, "b": 1, "ab": 2, "Ġ": 3, "Ġab": 4}}})json";

constexpr const char* kByteFallback = R"json({
  "added_tokens": [{"content": "<s>", "special": true}, {"content": "</s>", "special": true}],
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
    {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}, {"type": "NFKD"}]},
  "post_processor": {"type": "TemplateProcessing", "special_tokens": {"<s>": {"ids": [1]}},
    "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}]},
  "decoder": {"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"},
    {"type": "Fuse"}, {"type": "Strip", "content": " ", "start": 1, "stop": 0}]},
  "model": {"type": "BPE", "unk_token": "<unk>", "byte_fallback": true, "fuse_unk": true,
    "dropout": null, "merges": ["▁ a"],
    "vocab": {"<unk>": 0, "<s>": 1, "▁": 2, "a": 3, "▁a": 4, "<0x0A>": 5, "<0xC3>": 6}}})json";

constexpr const char* kUnigram = R"json({
  "normalizer": {"type": "Sequence", "normalizers": [
    {"type": "Precompiled", "precompiled_charsmap": "DAAAAACAAQBhDQAAAAAAgGIA"},
    {"type": "Strip", "strip_left": true, "strip_right": true},
    {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"},
    {"type": "Punctuation", "behavior": "Contiguous"},
    {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true}]},
  "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
  "model": {"type": "Unigram", "unk_id": 0, "byte_fallback": false,
    "vocab": [["<unk>", 0], ["▁", -2], ["a", -1.5], ["b", -3], ["▁ab", -2.5]]}})json";

std::vector<std::string> tokenizer_seeds() { return {kByteLevel, kByteFallback, kUnigram}; }

std::string tokenizer_words() {
  return R"(NFD NFKC Removed MergedWithPrevious MergedWithNext never \\K \\G \\b (?= (?<= (?i:
            \\x{41} \\p{Han} [^ (*ACCEPT) \u0000 \u0301 <0xFF>)";
}

const bool kTokenizer = declare({read_tokenizer, tokenizer_seeds, tokenizer_words});

}  // namespace
}  // namespace hone::fuzz
