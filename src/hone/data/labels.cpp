#include "hone/data/labels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/data/derive.h"
#include "hone/data/encode.h"
#include "hone/data/paths.h"
#include "hone/text/messages.h"
#include "hone/text/prompting.h"
#include "hone/text/unicode.h"

namespace hone::data {
namespace {

constexpr size_t kMostClasses = 4096;

// A table writes the number 1 as `1` or `1.0`, and true as `TRUE`.
std::string class_of(const Json& cell) {
  std::string text(trim(cell.is_null() ? "" : text::spelled(cell)));
  if (text.empty()) throw InputError("the label is empty; give one, or remove the row");
  if (cell.is_structured())
    throw InputError("the label is a JSON {}; give one word or number", cell.type_name());
  const Json value = Json::parse(text::class_key(text), nullptr, /*allow_exceptions=*/false);
  if (value.is_boolean() || value.is_number_integer()) return value.dump();
  if (!value.is_number_float()) return text;
  const double number = value;
  if (number != std::floor(number))
    throw InputError("the label is {}, but a class is a word or a whole number; round it", text);
  return fmt::format("{:.0f}", number);
}

// Numbers by their value.
bool comes_before(const std::string& left, const std::string& right) {
  const auto key = [](const std::string& name) {
    const Json value = Json::parse(name, nullptr, /*allow_exceptions=*/false);
    return value.is_number() ? value : Json(lowercase(name));
  };
  return key(left) < key(right);
}

bool holds_pair(const Json& row, const config::Columns& named) {
  try {
    find_preference_layouts(row, named, /*chat=*/false);
    return !named.label;
  } catch (const InputError&) {
    return named.chosen || !find_label(row, named);  // Reading it as a pair names its fault.
  }
}

// By their keys. Of several spellings the least stands, whatever the rows' order.
using Classes = std::map<std::string, std::string>;

void add_class(Classes& classes, const Json& cell) {
  const std::string name = class_of(cell);
  std::string& known = classes.try_emplace(text::class_key(name), name).first->second;
  known = std::min(known, name);
  if (classes.size() <= kMostClasses) return;
  throw InputError("there are over {} labels; name the right column in data.columns.label",
                   kMostClasses);
}

// False if the first row is a pair.
bool add_classes(Classes& classes, const fs::path& file, const Settings& settings) {
  if (is_token_file(file)) return false;
  const auto rows = open_derived_rows(file, settings);
  for (Row row; rows->next(row);) {
    try {
      if (classes.empty() && holds_pair(row.value, settings.columns)) return false;
      add_class(classes, *find_labelled_layout(row.value, settings.columns, false).label.value);
    } catch (const InputError& error) {
      throw InputError("{}: {}", locate(file, row.line), error.what());
    }
  }
  return true;
}

int32_t number_of_class(const Json& cell, const Settings& settings) {
  const std::vector<std::string>& keys = settings.class_keys;
  const std::string name = text::class_key(class_of(cell));
  const auto found = std::ranges::find(keys, name);
  if (found != keys.end()) return static_cast<int32_t>(found - keys.begin());
  const std::vector<std::string>& classes = settings.tokenizer->prompting().labels;
  // Data sets of the hub number the classes that reward.labels names.
  const Json number = Json::parse(name, nullptr, /*allow_exceptions=*/false);
  if (number.is_number_unsigned() && number < classes.size() &&
      std::ranges::none_of(classes, [](const std::string& it) { return Json::accept(it); }))
    return number;
  throw InputError("the label `{:.60}` is none of {}; correct it, or list all in reward.labels",
                   class_of(cell), quote_names(classes));
}

Example encode_judged(const Json& row, const Layout& layout, const Settings& settings) {
  const std::optional<bool> is_good = verdict_of(*layout.label.value);
  if (!is_good) {
    throw InputError(
        "`{}` is {:.40}; write true or yes for a good answer, and false or no for a bad one",
        layout.label.name, dump_json(*layout.label.value));
  }
  if (layout.form == Form::kText)
    throw InputError("KTO needs a prompt and its completion, and the row is one text; give both");
  Content content = read_example(row, settings);
  if (auto* chat = std::get_if<Chat>(&content); chat != nullptr && layout.messages) {
    // The label judges the answer to the last question.
    for (size_t i = 0; i < chat->messages.size(); ++i) {
      if (chat->messages[i]["role"] == "user") chat->first_scored_message = i + 1;
    }
  }
  Example example = encode(std::move(content), {}, settings).at(0);
  if (example.labels.empty()) example = fully_scored(example.tokens);
  example.label = *is_good ? 1 : 0;
  return example;
}

}  // namespace

std::vector<std::string> find_classes(const config::Config& config,
                                      const std::vector<std::string>& known) {
  const config::Data& data = config.data;
  Classes classes;
  std::vector<std::string> names;
  for (const std::string& name : config.reward->labels) {
    try {
      add_class(classes, name);
      names.push_back(class_of(name));
      if (classes.size() < names.size()) throw InputError("`{}` is there twice; remove one", name);
    } catch (const InputError& error) {
      throw InputError("reward.labels: {}", error.what());
    }
  }
  if (names.empty()) {
    for (const config::Source& source : data.train) {
      if (source.path == config::Data::kSynthetic) return {};
      const Settings settings = reading_settings(data).of(source);
      for (const fs::path& file : find_files(source.path)) {
        if (!add_classes(classes, file, settings)) return {};
      }
    }
    const auto is_known = [&](const std::string& name) {
      return std::ranges::count(known, name, text::class_key) > 0;
    };
    if (!classes.empty() && std::ranges::all_of(std::views::keys(classes), is_known)) return known;
    std::ranges::copy(std::views::values(classes), std::back_inserter(names));
    std::ranges::sort(names, comes_before);
  }
  if (names.size() == 1)
    throw InputError("data.train: `{}` is the only label; a classifier needs two or more",
                     names[0]);
  if (!names.empty() && config.reward->center > 0)
    throw InputError("reward.center: only pairs have this loss; remove the key");
  return names;
}

Example encode_labelled(const Json& row, const Settings& settings) {
  const Layout layout = find_labelled_layout(row, settings.columns, settings.chat);
  if (settings.kind == RowKind::kJudged) return encode_judged(row, layout, settings);
  Example example = encode(read_example(row, settings), {}, settings).at(0);
  example.labels.assign(example.tokens.size(), kUnscored);
  example.label = number_of_class(*layout.label.value, settings);
  return example;
}

}  // namespace hone::data
