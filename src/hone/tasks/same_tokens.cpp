#include "hone/tasks/same_tokens.h"

#include "hone/hub/runs.h"

namespace hone::tasks {

void check_same_tokens(const train::TaskSetup& setup, std::string_view key,
                       const std::string& source, const model::Architecture& other,
                       bool may_have_tokenizer) {
  const text::Tokenizer* own = setup.tokenizer;
  const int64_t used = std::min<int64_t>(setup.architecture.vocab_size,
                                         own != nullptr ? own->vocab_size() : INT32_MAX);
  if (other.vocab_size < used) {
    throw InputError("{}: {} has {} tokens and the trained model {}; use models with one tokenizer",
                     key, source, other.vocab_size, used);
  }
  const auto folder =
      own != nullptr && may_have_tokenizer ? hub::find_tokenizer(source) : std::nullopt;
  if (!folder) return;
  const text::Tokenizer theirs = text::Tokenizer::load(*folder);
  for (int32_t id = 0; id < used; ++id) {
    if (own->token_text(id) == theirs.token_text(id)) continue;
    throw InputError(
        "{}: token {} is {} in {} but {} for the trained model; use models with one tokenizer", key,
        id, dump_json(theirs.token_text(id)), source, dump_json(own->token_text(id)));
  }
}

}  // namespace hone::tasks
