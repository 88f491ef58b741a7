#pragma once

#include "hone/base/urls.h"
#include "hone/config/fields.h"

namespace hone::config {

// `FILE.py` or `FILE.py:NAME`.
inline bool is_python_file(const std::string& name) {
  return name.ends_with(".py") || name.find(".py:") != std::string::npos;
}

// What scores an answer: in reinforcement, and in evaluations.
struct Reward {
  std::string name;
  double weight = 1;
  std::optional<std::string> column;
  std::optional<std::string> pattern;
  bool ignore_case = false;
  int64_t target = 0;
  double timeout = 60;
  Auto<bool> as_messages;
  std::optional<std::string> token_variable;
  Names tags = {"<answer>", "</answer>"};
  std::optional<std::string> schema;
  Names fields;
  std::optional<std::string> label;
  std::string reads = "auto";

  static Names built_in() {
    return {"gsm8k",       "gsm8k_verl", "math", "exact_match", "regex",  "json",
            "json_schema", "fields",     "chrf", "tool_call",   "choice", "length"};
  }
  bool needs_right_answer() const {
    return name.starts_with("gsm8k") || name == "math" || name == "exact_match" ||
           name == "fields" || name == "chrf" || name == "tool_call" || name == "choice";
  }
  bool is_http() const { return is_http_url(name); }
  bool is_python() const { return !is_http() && is_python_file(name); }
  bool is_model() const {
    return !is_http() && !is_python() && name.find('/') != std::string::npos;
  }
  // Without `:FUNCTION`.
  std::string python_file() const {
    return name.ends_with(".py") || is_model() ? name : name.substr(0, name.rfind(':'));
  }

  void describe(Fields& field) {
    field("name", name,
          "`gsm8k`, `gsm8k_verl`, `math`, `exact_match`, `regex`, `json`, `json_schema`, `fields`, "
          "`chrf`, `tool_call`, `choice`, `length`, `FILE.py`, `FILE.py:FUNCTION`, a URL, or a "
          "reward model by its hub id or its path.")
        .path()
        .required()
        .shorthand();
    field("weight", weight, "A sample's reward is the weighted sum of these.");
    field("column", column, "Holds the right answer; by default it is detected.")
        .only_if(needs_right_answer() && !is_python(), "it compares with a right answer");
    field("tags", tags, "The two texts between which the answer stands.")
        .only_if(name == "math", "name is math");
    field("pattern", pattern, "A regular expression; `exact_match` compares its last match.")
        .only_if(name == "regex" || name == "exact_match", "name is regex or exact_match");
    field("ignore_case", ignore_case, "Take capital and small ASCII letters as the same.")
        .only_if(name == "exact_match", "name is exact_match");
    field("schema", schema, "A file with a JSON Schema.")
        .path()
        .required()
        .only_if(name == "json_schema", "name is json_schema");
    field("fields", fields, "The keys to compare; by default all that the right answer has.")
        .only_if(name == "fields", "name is fields");
    field("label", label, "Of a classifier, the class whose probability is the score.")
        .only_if(is_model(), "name is a model");
    field("reads", reads,
          "What it scores; `auto` is the last reply for a classifier of plain texts.")
        .choices({"auto", "conversation", "prompt_and_reply", "reply"})
        .only_if(is_model(), "name is a model");
    field("target", target, "The number of tokens that scores 1.")
        .at_least(0)
        .only_if(name == "length", "name is length");
    field("timeout", timeout, "Seconds that one call may take.")
        .above(0)
        .at_most(86400)
        .only_if(is_python() || is_http(), "name is a Python file or a URL")
        .free_on_resume();
    field("as_messages", as_messages,
          "Pass lists of messages, not text; `auto` does if the row has one, or with tools.")
        .only_if(is_python() || is_http(), "name is a Python file or a URL");
    field("token_variable", token_variable, "The environment variable with a bearer token.")
        .only_if(is_http(), "name is a URL");
  }

  void check(const Written& written) const;
};

}  // namespace hone::config
