#pragma once

#include <string>
#include <vector>

#include "hone/generate/generate.h"
#include "hone/text/replies.h"

namespace hone::serve {

class Grammars;

// A model, as far as requests and replies need to know it.
struct Offer {
  std::string name;
  const model::Architecture* architecture = nullptr;
  text::Tokenizer tokenizer;
  generate::Request defaults;  // For what a request leaves out, and the adapter.
  text::ReplyFormat format = text::ReplyFormat::of(tokenizer);
};

// All that a server offers.
struct Catalog {
  std::vector<Offer> offers;  // The first is for a request that names none.
  bool insists_on_name = false;
  int64_t most_answers = 0;  // To one request.
  Grammars& grammars;

  // Throws an ApiError if the server does not answer to this name.
  const Offer& find(std::string_view name) const;
};

}  // namespace hone::serve
