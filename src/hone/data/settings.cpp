#include "hone/data/settings.h"

#include "hone/base/error.h"
#include "hone/data/digest.h"

namespace hone::data {

std::string Settings::fingerprint() const {
  Digest digest;
  for (const auto& name : {columns.text, columns.prompt, columns.completion, columns.messages,
                           columns.chosen, columns.rejected}) {
    digest.add(name.has_value(), name.value_or(""));
  }
  digest.add(chat, pack, isolate_documents, max_length, vocab_size, add_eos);
  digest.add(static_cast<int>(kind), system.has_value(), system.value_or(""));
  // Only where they are set: a saved run knows its data by this.
  for (const auto& [column, source] : derive) digest.add(column, source);
  if (tokenize_apart || overlong != config::Overlong::kAuto || score_last)
    digest.add(tokenize_apart, static_cast<int>(overlong), score_last);
  return digest.add(tokenizer != nullptr ? tokenizer->fingerprint() : "").hex();
}

std::vector<std::string> Settings::named_columns() const {
  std::vector<std::string> names;
  for (const auto& name : {columns.text, columns.prompt, columns.completion, columns.messages,
                           columns.chosen, columns.rejected}) {
    if (name) names.push_back(*name);
  }
  return names;
}

void Settings::check_id(int64_t id) const {
  if (id < 0) throw InputError("the token id {} is negative; only a label may be -100", id);
  if (id >= vocab_size) {
    throw InputError(
        "the token id {} is beyond the model's vocabulary of {}; use the model's own tokenizer, "
        "or a model with a larger vocab_size",
        id, vocab_size);
  }
}

}  // namespace hone::data
