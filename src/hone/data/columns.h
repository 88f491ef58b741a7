#pragma once

#include <array>
#include <string>
#include <string_view>

#include "hone/base/json.h"
#include "hone/config/data.h"

// Which column of a row holds what.
namespace hone::data {

enum class Form { kText, kPair, kInstruction, kChat, kTokens };

struct Column {
  std::string_view name;  // As the row spells it.
  const Json* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
};

// Points into a row. Only the columns that its form reads are set.
struct Layout {
  Form form = Form::kText;
  Column text;
  Column prompt, completion;
  Column context, system, history;
  Column messages, tools;
  Column input_ids, labels, attention_mask, completion_mask;
};

// A row of no known form is an InputError, without a location.
Layout find_layout(const Json& row, const config::Columns& named, bool chat);

// For a row that need only have a prompt. It reads no completion.
Layout find_prompt_layout(const Json& row, const config::Columns& named, bool chat);

// The chosen and the rejected side, as a chat each or as a completion. They may lack a prompt.
std::array<Layout, 2> find_preference_layouts(const Json& row, const config::Columns& named,
                                              bool chat);

// "prompt from `Q`, completion from `A`; not read: `id`", or nothing if there is nothing to tell.
std::string describe_layout(const Json& row, const Layout& layout);

}  // namespace hone::data
