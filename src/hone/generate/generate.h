#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "hone/generate/sampling.h"
#include "hone/model/model.h"

namespace hone::generate {

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 256;
  Sampling sampling;
  std::vector<int32_t> stop_ids;
};

enum class Ending { kStopToken, kMaxTokens, kLastPosition };

struct Completion {
  std::vector<int32_t> tokens;  // With the stop token, if one ended it.
  std::vector<float> log_probabilities;
  Ending ending = Ending::kMaxTokens;
};

// The ids of a user's message, through the chat template if there is one and `raw` is not set.
std::vector<int32_t> encode_prompt(const text::Tokenizer& tokenizer, const std::string& prompt,
                                   bool raw = false, const std::string& system = {});

// `on_token` sees each token but a stop token, as soon as it is chosen.
Completion complete(const model::Decoder& decoder, const ops::Context& context,
                    const Request& request, const std::function<void(int32_t)>& on_token = {});

}  // namespace hone::generate
