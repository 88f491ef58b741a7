#pragma once

#include "hone/config/fields.h"

namespace hone::config {

struct Columns {
  std::optional<std::string> text;
  std::optional<std::string> prompt;
  std::optional<std::string> completion;
  std::optional<std::string> messages;
  std::optional<std::string> chosen;
  std::optional<std::string> rejected;
  std::optional<std::string> label;

  bool operator==(const Columns&) const = default;

  void describe(Fields& field) {
    field("text", text, "The column of plain text, all of it scored.");
    field("prompt", prompt, "The column of prompts, which are not scored.");
    field("completion", completion, "The column of answers.");
    field("messages", messages, "The column of chats.");
    field("chosen", chosen, "For DPO and reward models, the column of better answers.");
    field("rejected", rejected, "The column of worse answers.");
    field("label", label, "For KTO and classifiers, the column of labels.");
  }

  void check(const Written& written) const {
    const int forms = (text ? 1 : 0) + (prompt || completion ? 1 : 0) + (messages ? 1 : 0);
    if (forms > 1) {
      written.refuse("", "name `text`, or `prompt` and `completion`, or `messages`, but only one");
    }
    if (prompt && prompt == completion) {
      written.refuse("completion", "the prompt's column too; for one column use `text`");
    }
  }
};

struct Source {
  std::string path;
  std::optional<double> weight;
  std::optional<double> take;
  Columns columns;
  Named<std::string> derive;
  Names select_columns;

  // It then follows none of these three keys of `data`.
  bool has_own_columns() const {
    return columns != Columns{} || !derive.empty() || !select_columns.empty();
  }

  // Where `FILE.py:FUNCTION(...)` or `module:FUNCTION(...)` has its colon; npos for any other.
  static size_t colon_of_call(std::string_view path) {
    const size_t colon = path.substr(0, path.find('(')).rfind(':');
    const bool is_call = path.ends_with(')') && colon != std::string::npos &&
                         path.find('/', colon) > path.find('(') &&
                         path.find('(') != std::string::npos;
    return is_call ? colon : std::string::npos;
  }

  void describe(Fields& field) {
    field("path", path,
          "A file, folder or glob, here or at an address, or `FILE.py:FUNCTION()`; `synthetic` is "
          "random tokens.")
        .path()
        .required()
        .shorthand();
    field("weight", weight, "This source's share of the rows, relative to the other weights.")
        .above(0);
    field("take", take, "Use only its first rows: this many, or if it is below 1, this share.")
        .above(0)
        .at_most(1e15);
    field("columns", columns, "As `data.columns`, for this source alone.");
    field("derive", derive, "As `data.derive`, for this source alone.");
    field("select_columns", select_columns, "As `data.select_columns`, for this source alone.");
  }
};

enum class Overlong { kAuto, kCut, kDrop };
inline Names names_of(Overlong /*tag*/) { return {"auto", "cut", "drop"}; }

enum class HoldOut { kDocuments, kRows };
inline Names names_of(HoldOut /*tag*/) { return {"documents", "rows"}; }

struct Data {
  static constexpr const char* kUnnamedSet = "eval";
  static constexpr const char* kSynthetic = "synthetic";

  std::vector<Source> train;
  Named<std::vector<std::string>> eval;
  double eval_fraction = 0;
  Columns columns;
  Auto<bool> chat;
  Auto<int64_t> max_length;
  Auto<bool> pack;
  bool isolate_documents = true;
  int64_t batch_size = 8;
  bool shuffle = true;
  std::optional<std::string> system;
  Named<std::string> derive;
  Names select_columns;
  bool tokenize_apart = false;
  Overlong overlong = Overlong::kAuto;
  bool score_last = false;
  std::optional<int64_t> max_rows;
  std::optional<int64_t> max_eval_rows;
  bool drop_last = false;
  bool reuse_batch = false;
  std::optional<int64_t> seed;
  std::optional<int64_t> synthetic_id;
  std::optional<RawJson> chat_template_kwargs;
  bool split_chats = true;
  HoldOut hold_out = HoldOut::kDocuments;
  std::string encoding = "utf-8";
  Auto<bool> stream;
  int64_t stream_shards = 4;
  double stream_gib = 20;

  void describe(Fields& field) {
    field("train", train, "What to train on: one source or a list of them.");
    field("eval", eval, "Files, folders or globs to evaluate on, or a map of named sets of them.")
        .path()
        .unnamed(kUnnamedSet)
        .free_on_resume();
    field("eval_fraction", eval_fraction, "The share of `train` to hold out for evaluation.")
        .at_least(0)
        .below(1);
    field("hold_out", hold_out,
          "`documents` keeps all of an evaluated document or file out of training; `rows` chooses "
          "among the rows after packing, and leaves out no file.");
    field("encoding", encoding,
          "Of the text files that have no byte-order mark, such as `windows-1252`.");
    field("columns", columns, "Which columns to read; by default they are detected.");
    field("chat", chat,
          "Make a prompt and its completion a user's and an assistant's turn; `auto` does if the "
          "model has a chat template.")
        .known_as({"apply_chat_template"});
    field("system", system, "A system message for each chat that does not begin with one.")
        .known_as({"system_prompt"});
    field("chat_template_kwargs", chat_template_kwargs,
          "Variables for the chat template, such as `{enable_thinking: false}`.");
    field("split_chats", split_chats,
          "Where the template leaves out an earlier reply's reasoning, learn that reply in a row "
          "of its own.");
    field("max_length", max_length,
          "Cut rows at this many tokens. `auto` cuts none, refuses one that the model cannot take, "
          "and packs rows of up to 2048.")
        .at_least(2)
        .at_most(1 << 24)
        .known_as({"max_seq_length", "seq_len", "sequence_length", "block_size"});
    field("pack", pack, "Fill each row with several documents; `auto` does so to pre-train.")
        .known_as({"packing", "sample_packing"});
    field("isolate_documents", isolate_documents, "Stop attention at a document's border.");
    field("batch_size", batch_size, "Examples, pairs or prompts in each optimizer step.")
        .at_least(1);
    field("shuffle", shuffle, "Take the rows in a new order each epoch.");
    describe_rows(field);
    describe_order(field);
    describe_stream(field);
  }

  void check(const Written& written) const;

 private:
  void describe_rows(Fields& field) {
    field("derive", derive, "Columns to add or replace, each a Jinja template of the row's own.");
    field("select_columns", select_columns,
          "If set, only these columns are read, beside those of `columns` and `derive`.");
    field("tokenize_apart", tokenize_apart,
          "Tokenise a prompt and its completion separately, each with a BOS if there is one.");
    field("overlong", overlong,
          "What becomes of a document beyond `max_length`. Under `auto`, packed text runs on, and "
          "any other is cut if you set a length and refused if not.");
    field("score_last", score_last,
          "Rows of token files and `synthetic` have `max_length` targets, and so one token more.");
    field("synthetic_id", synthetic_id, "Make every token of `synthetic` this one.").at_least(0);
  }

  void describe_stream(Fields& field) {
    field("stream", stream,
          "Fetch and tokenise `train` a few files at a time; `auto` does for over 8 GiB at an "
          "address.")
        .known_as({"streaming"})
        .free_on_resume();
    field("stream_shards", stream_shards, "How many files of a stream are shuffled together.")
        .at_least(1)
        .at_most(1024);
    field("stream_gib", stream_gib, "Disk space for streams' tokens, beyond the files in use.")
        .at_least(0)
        .at_most(1e6)
        .free_on_resume();
  }

  void describe_order(Fields& field) {
    field("max_rows", max_rows, "Train on only the first rows.").at_least(1);
    field("max_eval_rows", max_eval_rows, "Evaluate on only the first rows of each set.")
        .at_least(1)
        .free_on_resume();
    field("drop_last", drop_last, "Leave out an epoch's last batch if it is short.");
    field("reuse_batch", reuse_batch, "Train on the first batch in every step.");
    field("seed", seed, "Decides the order of rows, in place of the run's seed.").at_least(0);
  }
};

}  // namespace hone::config
