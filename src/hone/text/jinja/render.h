#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "hone/text/jinja/syntax.h"
#include "hone/text/tokenizer.h"

namespace hone::text::jinja {

using Variables = std::vector<std::pair<std::string_view, Value>>;

struct Rendering {
  struct Pass {
    int64_t tag;
    ByteRange range;
  };

  std::string text;
  // What each pass of a loop over tagged dicts wrote straight into `text`; outermost loops only.
  std::vector<Pass> passes;
  // What the `generation` blocks wrote. Empty if one was inside a macro or a captured block.
  std::vector<ByteRange> generations;
};

// Only reads `program`, so threads can share one. An InputError starts with "line N: ".
Rendering render(const Block& program, const Variables& variables, std::time_t now);

}  // namespace hone::text::jinja
