#pragma once

#include <nlohmann/json.hpp>

#include <optional>
#include <string>
#include <vector>

#include "hone/base/json.h"

namespace hone::text {

// Alpaca's, for a tokenizer without a chat template.
inline constexpr const char* kInstructionHeading = "### Instruction:\n";
inline constexpr const char* kInputHeading = "\n\n### Input:\n";
inline constexpr const char* kResponseHeading = "\n\n### Response:\n";

// How a run made prompts of its rows. It is saved with the run's tokenizer, so whatever loads the
// run, or an export of it, asks in the same way.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Prompting {
  enum class Form {
    kUnknown,   // The chat template, if there is one.
    kChat,      // The chat template.
    kPlain,     // The text as it is.
    kHeadings,  // Alpaca's `### Instruction:` and `### Response:`.
  };

  Form form = Form::kUnknown;
  std::optional<std::string> system;      // For a chat that does not begin with one.
  Json template_kwargs = Json::object();  // Variables of the chat template.
  bool closes_replies = false;            // The template ends no reply, so EOS follows each.
  bool tokenize_apart = false;            // A BOS starts the prompt, and another the answer.
  Json columns = Json::object();          // data.columns and data.derive, as maps of texts.
  Json derive = Json::object();
  std::string date;  // What `strftime_now` reads, as YYYY-MM-DD; empty for the present.
  std::vector<std::string> labels;  // A classifier's classes.

  Json to_json() const;
  static Prompting from_json(const Json& saved);

  // The template with the system message, the variables and the closing EOS built in, for programs
  // that read nothing else.
  std::string built_into(const std::string& chat_template) const;
  // Undoes built_into().
  std::string taken_out_of(const std::string& chat_template) const;
};

// Throws an InputError, without a location, unless it is an object of names that a template can
// be given.
void check_template_kwargs(const Json& kwargs);

}  // namespace hone::text
