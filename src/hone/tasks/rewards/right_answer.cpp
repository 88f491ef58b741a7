#include "hone/tasks/rewards/right_answer.h"

#include "hone/data/readers/cells.h"
#include "hone/data/readers/reader.h"
#include "hone/text/messages.h"
#include "hone/text/reasoning.h"

namespace hone::tasks {
namespace {

const Json* filled_cell(const Json& object, std::string_view name) {
  const Json* value = object.is_object() ? data::find_column(object, name) : nullptr;
  return value != nullptr && !value->is_null() ? value : nullptr;
}

}  // namespace

const Json* find_right_answer(const Json& row, const std::optional<std::string>& named) {
  if (named) return filled_cell(row, *named);
  for (const char* name : {"answer", "ground_truth", "reward_model", "solution", "completion",
                           "target", "expected_answer"}) {
    if (const Json* found = filled_cell(row, name)) return found;
  }
  return nullptr;
}

std::string right_answer(const Sample& sample, const std::optional<std::string>& named,
                         const config::Config& config) {
  if (!named && sample.reply != nullptr) {
    const auto& content = sample.reply->at("content").get_ref<const std::string&>();
    return std::string(text::split_reasoning(content).answer);
  }
  const std::optional<std::string> column = named ? named : config.data.columns.completion;
  const Json* found = find_right_answer(sample.prompt->columns, column);
  // In a table, verl's map is text.
  const auto map = found != nullptr && found->is_string()
                       ? data::parse_list_cell(found->get<std::string>())
                       : std::nullopt;
  if (map && map->contains("ground_truth")) found = &*map;
  if (found != nullptr && found->contains("ground_truth"))
    found = filled_cell(*found, "ground_truth");  // As verl has it.
  if (found == nullptr || found->is_array()) {
    throw InputError(
        "the row has no text or number in `{}`; name the right answer's column with `column`",
        column.value_or("answer"));
  }
  return text::spelled(*found);
}

}  // namespace hone::tasks
