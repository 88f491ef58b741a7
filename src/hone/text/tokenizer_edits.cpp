#include "hone/text/tokenizer_edits.h"

namespace hone::text {

LargeJson json_of(const AddedToken& token) {
  return {{"id", token.id},          {"content", token.content}, {"single_word", token.single_word},
          {"lstrip", token.lstrip},  {"rstrip", token.rstrip},   {"normalized", token.normalized},
          {"special", token.special}};
}

LargeJson template_around(std::span<const AddedToken> before, std::span<const AddedToken> after) {
  LargeJson processor = {{"type", "TemplateProcessing"}, {"special_tokens", LargeJson::object()}};
  const auto add_text = [&](const char* form, const char* text, int type) {
    const auto add_tokens = [&](std::span<const AddedToken> tokens) {
      for (const AddedToken& token : tokens) {
        processor[form].push_back({{"SpecialToken", {{"id", token.content}, {"type_id", type}}}});
        processor["special_tokens"][token.content] = {
            {"id", token.content},
            {"ids", LargeJson::array({token.id})},
            {"tokens", LargeJson::array({token.content})}};
      }
    };
    add_tokens(before);
    processor[form].push_back({{"Sequence", {{"id", text}, {"type_id", type}}}});
    add_tokens(after);
  };
  add_text("single", "A", 0);
  add_text("pair", "A", 0);
  add_text("pair", "B", 1);
  return processor;
}

}  // namespace hone::text
