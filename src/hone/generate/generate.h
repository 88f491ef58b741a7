#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "hone/generate/penalties.h"
#include "hone/generate/sampling.h"
#include "hone/model/model.h"

namespace hone::generate {

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 256;
  Sampling sampling;
  std::vector<int32_t> stop_ids;
  std::vector<std::string> stop_strings;  // An answer ends with the token that completes one.
  int64_t samples = 1;                    // They share the prompt's computation and cache.
  Penalties penalties;
  size_t adapter = 0;   // As Engine::add_adapter() gave it; 0 is the engine's own model.
  int64_t longest = 0;  // Unless 0, the length that decides LongRoPE's frequencies.
};

enum class Ending { kStopToken, kMaxTokens, kLastPosition, kStopString };

const char* name_of(Ending ending);

struct Completion {
  std::vector<int32_t> tokens;  // With the stop token, if one ended it.
  std::vector<float> log_probabilities;
  Ending ending = Ending::kMaxTokens;
  double entropy = 0;  // Summed over the tokens.

  bool is_cut_off() const {
    return ending == Ending::kMaxTokens || ending == Ending::kLastPosition;
  }
  // Without the stop token and other special ones.
  std::string text(const text::Tokenizer& tokenizer) const;
};

// An InputError, without a location, unless the model can read the prompt and add `room` tokens.
void check_prompt(const std::vector<int32_t>& prompt, const model::Architecture& architecture,
                  int64_t room = 0);

// One answer. `on_token` sees each token but a stop token, as soon as it is chosen.
Completion complete(const model::Decoder& decoder, const ops::Context& context,
                    const Request& request, const std::function<void(int32_t)>& on_token = {});

}  // namespace hone::generate
