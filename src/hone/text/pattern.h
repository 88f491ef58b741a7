#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hone/text/tokenizer.h"

struct pcre2_real_code_8;

namespace hone::text {

// A regular expression from tokenizer.json. Those are written for Oniguruma and run here on PCRE2;
// syntax on which the two disagree is translated, or else an InputError.
class Pattern {
 public:
  explicit Pattern(std::string_view expression);
  // One that a user wrote, in PCRE2's own syntax. `^` and `$` are the ends of the whole text.
  static Pattern perl(std::string_view expression);
  static Pattern literal(std::string_view text);

  // The first match that starts at or after `from`. The text must be valid UTF-8.
  std::optional<ByteRange> find(std::string_view text, size_t from) const;

 private:
  Pattern(std::string_view expression, const std::string& translated, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
  bool compiled_to_machine_code_;
};

}  // namespace hone::text
