#include "hone/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <string>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

std::string describe(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(code, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

[[noreturn]] void refuse(std::string_view syntax) {
  throw InputError("`{}` in a Split pattern is not supported", syntax);
}

// Translates the escape at the front of `rest` and removes it.
std::string translate_escape(std::string_view& rest) {
  const char letter = rest[1];
  const bool braced = is_one_of(letter, "pPx") && rest.substr(2).starts_with('{');
  const size_t close = rest.find('}');
  const std::string_view escape =
      rest.substr(0, braced && close != std::string_view::npos ? close + 1 : 2);
  rest.remove_prefix(escape.size());
  // PCRE2's own \s takes in U+180E, which Unicode no longer counts as a space.
  if (letter == 's') return R"(\p{White_Space})";
  if (letter == 'S') return R"(\P{White_Space})";
  if (letter == 'v') return R"(\x0B)";
  // A name longer than a category's is a script, which PCRE2 would widen to its extensions.
  if (letter != 'x' && escape.size() > std::string_view(R"(\p{Lu})").size()) {
    return fmt::format("\\{}{{sc:{}", letter, escape.substr(3));
  }
  if (is_one_of(letter, "wWbBhHVQE")) refuse(escape);
  return std::string(escape);
}

std::string translate(std::string_view rest) {
  std::string result;
  bool in_class = false;
  while (!rest.empty()) {
    if (rest[0] == '\\' && rest.size() > 1) {
      result += translate_escape(rest);
      continue;
    }
    if (in_class && (rest[0] == '[' || rest.starts_with("&&"))) refuse(rest.substr(0, 2));
    if (!in_class && (rest.starts_with("}+") || rest.starts_with("(?m"))) refuse(rest.substr(0, 3));
    if (rest[0] == '[' || rest[0] == ']') in_class = rest[0] == '[';
    result += rest[0];
    rest.remove_prefix(1);
  }
  return result;
}

// What one thread needs to run any pattern.
struct Matcher {
  template <class T>
  using Owned = std::unique_ptr<T, void (*)(T*)>;

  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  // Address space only: pages are touched as a repeated group needs them.
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, 64 << 20, nullptr),
                               pcre2_jit_stack_free};

  Matcher() {
    pcre2_jit_stack_assign(context.get(), nullptr, stack.get());
    // Enough to back out of a gigabyte of spaces, yet an exponential pattern ends in seconds.
    pcre2_set_match_limit(context.get(), 1U << 30);
  }
};

}  // namespace

Pattern::Pattern(std::string_view expression)
    : Pattern(expression, translate(expression), PCRE2_MULTILINE) {}

Pattern Pattern::perl(std::string_view expression) {
  return {expression, std::string(expression), 0};
}

Pattern::Pattern(std::string_view expression, const std::string& translated, uint32_t options) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | options | PCRE2_NEVER_BACKSLASH_C, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) {
    throw InputError("the pattern `{}` cannot be read: {}", expression, describe(error));
  }
  compiled_to_machine_code_ = pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0;
}

Pattern Pattern::literal(std::string_view text) {
  std::string expression;
  for (size_t at = 0; at < text.size();) {
    expression += fmt::format("\\x{{{:X}}}", static_cast<uint32_t>(next_character(text, at)));
  }
  return Pattern(expression);
}

std::optional<ByteRange> Pattern::find(std::string_view text, size_t from) const {
  thread_local const Matcher matcher;
  const auto match = compiled_to_machine_code_ ? pcre2_jit_match : pcre2_match;
  const int result = match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                           from, PCRE2_NO_UTF_CHECK, matcher.data.get(), matcher.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    throw InputError("a pattern fails on this text: {}", describe(result));
  }
  const PCRE2_SIZE* range = pcre2_get_ovector_pointer(matcher.data.get());
  return ByteRange{range[0], range[1]};
}

}  // namespace hone::text
