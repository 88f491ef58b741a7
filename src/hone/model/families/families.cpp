#include "hone/model/families/families.h"

#include <algorithm>

#include "hone/model/families/family_parts.h"
#include "hone/model/families/own_family.h"

namespace hone::model {

std::span<const Family> families() {
  static const std::vector<Family> all = [] {
    std::vector<Family> joined = {{kOwnFamily, "HoneForCausalLM", read_own_family}};
    for (const auto& some : {dense_families(), gemma_families(), gpt_families(), hybrid_families(),
                             mixture_families()})
      joined.insert(joined.end(), some.begin(), some.end());
    std::ranges::sort(joined, {}, &Family::model_type);
    return joined;
  }();
  return all;
}

std::string_view missing_block(std::string_view model_type) {
  // By the starts of the types.
  static const std::vector<std::pair<std::string_view, std::vector<std::string_view>>> needs = {
      {"a state-space (Mamba) block",
       {"mamba", "jamba", "bamba", "zamba", "falcon_h1", "falcon_mamba", "nemotron_h",
        "granitemoehybrid"}},
      {"attention in chunks", {"llama4"}},
      {"AltUp's several residual streams", {"gemma3n"}},
      {"an indexer for sparse attention", {"deepseek_v32", "deepseek_v4", "glm_moe_dsa"}},
      {"another kind of recurrence", {"rwkv", "recurrent_gemma", "xlstm", "kimi_linear"}},
      {"an encoder with cross-attention", {"t5", "mt5", "bart", "mbart", "whisper", "mllama"}},
      {"attention to later tokens", {"bert", "roberta", "modernbert", "distilbert", "paligemma"}}};
  for (const auto& [block, types] : needs) {
    if (std::ranges::any_of(types, [&](auto type) { return model_type.starts_with(type); }))
      return block;
  }
  return {};
}

}  // namespace hone::model
