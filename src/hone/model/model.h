#pragma once

#include <optional>
#include <string>

#include "hone/config/model.h"
#include "hone/model/decoder.h"
#include "hone/text/tokenizer.h"

namespace hone::model {

// Where the weights that are not trained can be had again.
struct Base {
  std::string source;    // A hub id or an absolute path; empty if they started at random.
  std::string commit;    // Of a hub id.
  std::string checksum;  // Set by pin_base() and by loading a checkpoint.
  at::ScalarType type = at::kFloat;  // Without a source: a type that holds all the weights exactly.

  std::string pinned() const { return commit.empty() ? source : source + "@" + commit; }
};

// The two files of a peft adapter.
struct StoredAdapter {
  Json config;
  NamedTensors tensors;
};

// A decoder, and what must be known to save it.
struct Model {
  Decoder decoder;
  Json generation_config = Json::object();
  Base base;
  std::optional<config::Lora> lora;  // Set while the decoder has adapters.
  // Set if loading folded a part of the adapter into the base. It is then saved as it came, and
  // merged before it is trained on.
  std::optional<StoredAdapter> stored_adapter;
};

// An InputError that starts with `key`, if the model gives scores and no text.
void refuse_classifier(const Architecture& architecture, std::string_view key);

// The ids that end an answer: generation_config.json's, the tokenizer's EOS and its template's
// end of turn. `tokenizer` may be null.
std::vector<int32_t> stop_ids(const Model& model, const text::Tokenizer* tokenizer);

}  // namespace hone::model
