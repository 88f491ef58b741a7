#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/json.h"
#include "hone/config/data.h"

// Which column of a row holds what.
namespace hone::data {

enum class Form { kText, kPair, kInstruction, kChat, kTokens };

struct Column {
  std::string_view name;  // As the row spells it.
  const Json* value = nullptr;

  explicit operator bool() const { return value != nullptr; }
  // A null, an empty cell and an empty list all say that the row has nothing here.
  bool is_filled() const;
};

// Points into a row. Only the columns that its form reads are set.
struct Layout {
  Form form = Form::kText;
  Column text;
  Column prompt, completion;
  Column context, system, history;
  Column messages, tools, template_kwargs;
  Column input_ids, labels, attention_mask, completion_mask;
  Column label, margin;

  // Those without which the row is nothing, by role.
  std::vector<std::pair<std::string_view, Column>> main_columns() const;
  bool reads(std::string_view name) const;
};

// `chat` says that a prompt and its completion are turns. A row of no known form is an InputError,
// without a location.
Layout find_layout(const Json& row, const config::Columns& named, bool chat);

// For a row that also has a label.
Layout find_labelled_layout(const Json& row, const config::Columns& named, bool chat);
// Nothing if the row has no such column.
Column find_label(const Json& row, const config::Columns& named);
// Whether a label calls an answer good; none if it says neither that nor the opposite.
std::optional<bool> verdict_of(const Json& label);

// For a row that need only have a prompt. It reads no completion.
Layout find_prompt_layout(const Json& row, const config::Columns& named, bool chat);

// The chosen and the rejected side, as a chat each or as a completion. They may lack a prompt.
std::array<Layout, 2> find_preference_layouts(const Json& row, const config::Columns& named,
                                              bool chat);

// Nothing unless the row fills such a column.
Column find_margin(const Json& row);

// The messages in a cell: one or a list, as values or as text. Nothing if it holds anything else.
std::optional<Json> messages_in(const Column& column);

// Whether a column of this name is read as the prompt, or as an answer.
bool is_prompt_column(std::string_view name, const config::Columns& named);
bool is_answer_column(std::string_view name, const config::Columns& named);

std::vector<std::string> filled_columns(const Json& row);

// "`a`, `b`", and at most a dozen.
std::string quote_names(std::span<const std::string> names);

}  // namespace hone::data
