#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>

namespace hone::generate {

// Beyond these, a penalised logit could overflow.
inline constexpr double kLeastRepetitionPenalty = 0.01;
inline constexpr double kMostRepetitionPenalty = 100;

// Changes to the logits before a token is chosen, applied in the order of the fields.
struct Penalties {
  std::map<int32_t, float> logit_bias;
  double repetition = 1;  // transformers': scales the tokens of the prompt and of the answer.
  double presence = 0;    // OpenAI's: subtracted once from each token of the answer.
  double frequency = 0;   // OpenAI's: subtracted for each time that it came.

  bool operator==(const Penalties&) const = default;
};

// Every id must have a logit.
void penalize(std::span<float> logits, const Penalties& penalties, std::span<const int32_t> prompt,
              std::span<const int32_t> answer);

// Leaves no chance to the tokens whose bit is not set, in bytes that start at their lowest bit.
void keep_only(std::span<float> logits, std::string_view allowed);

}  // namespace hone::generate
