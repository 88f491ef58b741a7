#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hone/serve/guidance.h"

namespace hone::serve {

// What one HTTP request asks for.
// NOLINTNEXTLINE(bugprone-exception-escape): Json's destructor allocates.
struct Order {
  const Offer* offer = nullptr;
  bool is_chat = false;
  std::vector<generate::Request> requests;  // One for each prompt, all with the same `samples`.
  bool streams = false;
  bool streams_usage = false;
  bool echoes = false;
  std::optional<int64_t> top_logprobs;  // Set if log-probabilities are wanted at all.
  bool only_echoes = false;             // The one token that is computed is not shown.
  Guidance guidance;

  bool scores_prompts() const { return echoes && top_logprobs; }
  int64_t answers() const { return std::ssize(requests) * requests.front().samples; }
  int64_t prompt_tokens() const;
};

// From the bodies of /v1/chat/completions and /v1/completions. A fault is an ApiError.
Order read_chat_order(std::string_view body, const Catalog& catalog);
Order read_completion_order(std::string_view body, const Catalog& catalog);

}  // namespace hone::serve
