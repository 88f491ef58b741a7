#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "hone/base/json.h"
#include "hone/config/config.h"
#include "hone/text/tokenizer.h"

namespace hone::data {

// The cache keeps two flags beside each id.
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 30;

enum class RowKind {
  kExamples,
  kPairs,       // Two documents: a prompt with its chosen answer, and with its rejected one.
  kPrompts,     // Nothing is scored, and the file's row is kept.
  kJudged,      // An example whose answer is labelled as good or bad.
  kClassified,  // A text with the label of its class.
};

struct ModelLimits {
  int64_t vocab_size = 0;     // 0: unknown.
  int64_t max_positions = 0;  // 0: the model states none.
};

// Everything but a file's content that decides the rows it gives.
struct Settings {
  config::Columns columns;
  bool chat = false;
  bool pack = false;
  bool isolate_documents = true;
  int64_t max_length = 0;
  int64_t vocab_size = kMaxVocabSize;
  const text::Tokenizer* tokenizer = nullptr;
  bool add_eos = true;
  RowKind kind = RowKind::kExamples;
  bool is_for_reward_model = false;     // Its pairs may share nothing, and may have margins.
  std::vector<std::string> class_keys;  // class_key() of each of the tokenizer's labels.
  std::optional<std::string> system;
  config::Named<std::string> derive;
  config::Names select_columns;
  bool tokenize_apart = false;
  config::Overlong overlong = config::Overlong::kAuto;
  bool score_last = false;
  std::string encoding;
  bool split_chats = false;
  bool chat_is_guessed = false;  // data.chat is `auto`.
  // Set if data.max_length is `auto`: a row that stays whole may then be as long as this.
  std::optional<int64_t> max_positions;
  bool is_after_training = false;   // The rows are for a trained model to answer.
  bool needs_named_columns = true;  // False for those of a run, which such rows may lack.
  bool keeps_rows = false;          // Example::row has the files' rows that the example is made of.

  bool may_lack_prompt = false;  // An environment gives one.

  bool has_labels() const { return kind == RowKind::kJudged || kind == RowKind::kClassified; }
  int64_t longest_whole_row() const { return max_positions.value_or(max_length); }
  bool refuses_overlong() const { return max_positions && overlong == config::Overlong::kAuto; }

  // For the rows of one source of data.train.
  Settings of(const config::Source& source) const;
  std::string fingerprint() const;
  std::vector<std::string> named_columns() const;

  // Throws an InputError, without a location, unless the model has this id.
  void check_id(int64_t id) const;
};

// The length of rows that are filled: data.max_length, or the model's positions up to 2048.
int64_t resolve_max_length(const config::Config& config, ModelLimits limits);

// `tokenizer` may be null, and must outlive the result.
Settings make_settings(const config::Config& config, const text::Tokenizer* tokenizer,
                       ModelLimits limits);

// Enough to read rows, before there is a tokenizer.
Settings reading_settings(const config::Data& data);

// For prompts to a model, as its tokenizer's prompting() says that it was trained.
Settings prompt_settings(const text::Tokenizer& tokenizer);

// data.columns as a map from role to name.
Json named_roles(const config::Columns& columns);

}  // namespace hone::data
