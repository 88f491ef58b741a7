#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Columns {
  std::optional<std::string> text;
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  std::optional<std::string> messages;

  void describe(Fields& field) {
    field("text", text, "The column of plain text, all of it scored.");
    field("prompt", prompt, "The column of prompts, which are not scored.");
    field("completion", completion, "The column of answers.");
    field("messages", messages, "The column of chats.");
  }
};

struct Data {
  static constexpr const char* kUnnamedSet = "eval";

  std::vector<std::string> train;
  Named<std::vector<std::string>> eval;
  double eval_fraction = 0;
  Columns columns;
  Auto<int64_t> max_length;
  int64_t batch_size = 8;
  bool shuffle = true;

  void describe(Fields& field) {
    field("train", train, "Files or globs to train on.").path();
    field("eval", eval, "Files or globs to evaluate on, or a map of named sets of them.")
        .path()
        .unnamed(kUnnamedSet)
        .free_on_resume();
    field("eval_fraction", eval_fraction, "The share of `train` to hold out for evaluation.")
        .at_least(0)
        .below(1);
    field("columns", columns, "Which columns to read; by default they are detected.");
    field("max_length", max_length, "The most tokens in a row.")
        .at_least(2)
        .known_as({"max_seq_length", "seq_len", "sequence_length"});
    field("batch_size", batch_size, "Examples in each optimizer step.").at_least(1);
    field("shuffle", shuffle, "Take the rows in a new order each epoch.");
  }
};

}  // namespace hone::config
