#pragma once

#include <memory>
#include <mutex>

#include "hone/text/tokenizer_files.h"

namespace hone::text {

class ChatTemplate {
 public:
  ChatTemplate(const NamedTexts& /*sources*/, const NamedTexts& /*tokens*/) {}
};

}  // namespace hone::text
