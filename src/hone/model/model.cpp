#include "hone/model/model.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/text/chat.h"

namespace hone::model {

void refuse_classifier(const Architecture& architecture, std::string_view key) {
  if (architecture.labels.empty()) return;
  throw InputError(
      "{}: this is a reward model or a classifier, which writes no text; name a language model",
      key);
}

std::vector<int32_t> stop_ids(const Model& model, const text::Tokenizer* tokenizer) {
  std::vector<int32_t> ids;
  const auto add = [&](std::optional<int32_t> id) {
    if (id && std::ranges::find(ids, *id) == ids.end()) ids.push_back(*id);
  };
  const Json stated = model.generation_config.value(
      "eos_token_id", model.decoder.architecture().config.value("eos_token_id", Json()));
  for (const Json& id : stated) {  // A lone number iterates as itself.
    if (id.is_number_integer()) add(id.get<int32_t>());
  }
  if (tokenizer != nullptr) {
    add(tokenizer->eos_id());
    if (tokenizer->has_chat_template()) add(text::end_of_turn_id(*tokenizer));
  }
  return ids;
}

}  // namespace hone::model
