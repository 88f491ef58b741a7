#include "hone/generate/penalties.h"

#include <initializer_list>
#include <ranges>
#include <vector>

namespace hone::generate {

void penalize(std::span<float> logits, const Penalties& penalties, std::span<const int32_t> prompt,
              std::span<const int32_t> answer) {
  for (const auto& [id, bias] : penalties.logit_bias) logits[id] += bias;

  const auto for_each_distinct = [&](std::initializer_list<std::span<const int32_t>> lists,
                                     const auto& change) {
    std::vector<bool> seen(logits.size());
    for (const int32_t id : lists | std::views::join) {
      if (!seen[id]) change(logits[id]);
      seen[id] = true;
    }
  };
  const auto factor = static_cast<float>(penalties.repetition);
  for_each_distinct({prompt, answer},
                    [&](float& logit) { logit = logit < 0 ? logit * factor : logit / factor; });
  for_each_distinct({answer}, [&](float& logit) { logit -= penalties.presence; });
  for (const int32_t id : answer) logits[id] -= penalties.frequency;
}

void keep_only(std::span<float> logits, std::string_view allowed) {
  constexpr float kNever = -1e6;  // Finite, so that sums over the logits are too.
  for (size_t first = 0; first < logits.size(); first += 8) {
    const unsigned bits = first / 8 < allowed.size() ? static_cast<uint8_t>(allowed[first / 8]) : 0;
    for (size_t i = 0; bits != 0xFF && i < 8 && first + i < logits.size(); ++i) {
      if (((bits >> i) & 1) == 0) logits[first + i] = kNever;
    }
  }
}

}  // namespace hone::generate
