#include "hone/formats/gguf/family.h"

#include <map>

#include "hone/base/error.h"
#include "hone/model/families/own_family.h"

namespace hone::formats::gguf {

Family::Family(const model::Architecture& architecture)
    : a_(architecture), name_(architecture.model_type) {
  static const std::map<std::string, std::string> other_names = {
      {"cohere", "command-r"},      {"deepseek_v2", "deepseek2"},
      {"deepseek_v3", "deepseek2"}, {"gemma3_text", "gemma3"},
      {"gemma4_text", "gemma4"},    {"glm", "chatglm"},
      {"glm4_moe", "glm4moe"},      {"gpt_neox", "gptneox"},
      {"gpt_oss", "gpt-oss"},       {"kimi_k2", "deepseek2"},
      {"ministral", "llama"},       {"ministral3", "mistral3"},
      {"mistral", "llama"},         {"mixtral", "llama"},
      {"olmo3", "olmo2"},           {"phi", "phi2"},
      {"qwen2_moe", "qwen2moe"},    {"qwen3_5_moe_text", "qwen35moe"},
      {"qwen3_5_text", "qwen35"},   {"qwen3_moe", "qwen3moe"},
      {"qwen3_next", "qwen3next"}};
  if (other_names.contains(name_)) name_ = other_names.at(name_);
  refuse_if(name_ == model::kOwnFamily, "set of switches");
  refuse_if(name_ == "gptj", "kind of layer");
  check_blocks();
  check_layers();
  if (a_.experts > 0) check_experts();
  check_ropes();
}

int64_t Family::window() const {
  return std::ranges::max(a_.layer_kinds, {}, &model::LayerKind::window).window;
}

int64_t Family::window_period() const {
  if (is({"gemma2", "gpt-oss"})) return 2;
  if (name_ == "gemma3") return 6;
  const bool is_large_exaone = name_ == "exaone4" && a_.layers == 64;
  return name_ == "cohere2" || is_large_exaone || (name_ == "olmo2" && window() > 0) ? 4 : 0;
}

bool Family::keeps_window() const { return window_period() > 0 || name_ == "gemma4"; }

void Family::refuse_if(bool differs, std::string_view setting) const {
  if (!differs) return;
  throw InputError("--format gguf: llama.cpp cannot run a {} model with this {}; use --format hf",
                   a_.model_type, setting);
}

void Family::check_blocks() const {
  using ops::Activation;
  const bool has_gelu = name_.starts_with("gemma") || !a_.gated_mlp;
  // It has only the tanh form, also where the published models have the exact one.
  const bool is_near = is({"falcon", "gptneox"}) && a_.activation == Activation::kGelu;
  refuse_if(!is_near && a_.activation != (has_gelu ? Activation::kGeluTanh : Activation::kSilu),
            "activation");
  const bool has_biases = is({"bloom", "gpt2", "gpt-oss", "gptneox", "phi2", "starcoder2"});
  refuse_if(name_ != "llama" &&
                (has_biases ? !a_.attention_out_bias
                            : a_.attention_out_bias || a_.mlp_bias || a_.convolution_bias),
            "bias");
  refuse_if(!a_.tied_head && is({"cohere2", "command-r", "gemma", "gemma2"}), "separate head");
  refuse_if(a_.heads * a_.head_size != a_.hidden_size &&
                is({"chatglm", "cohere2", "command-r", "olmo2", "olmoe", "phi2", "phi3", "qwen2",
                    "qwen2moe", "starcoder2"}),
            "head_dim");
  refuse_if(name_ == "gpt2" && (a_.attention_scale == 1 || a_.attention_scale_falls_by_layer),
            "scale of attention");
  refuse_if(name_ == "olmoe" && a_.kv_heads != a_.heads, "num_key_value_heads");
  refuse_if(name_ == "falcon" && !a_.is_parallel, "parallel_attn");
  refuse_if(name_ == "phi2" && !a_.names.query_norm.empty(), "qk_layernorm");
  refuse_if(name_ == "deepseek2" && !a_.rotates_neighbours, "rope_interleave");
}

void Family::check_layers() const {
  const int64_t period = window_period();
  for (int64_t i = 0; i < a_.layers; ++i) {
    const model::LayerKind& kind = a_.layer_kinds[i];
    refuse_if(period > 0 && ((i + 1) % period != 0) != (kind.window > 0),
              "order of sliding layers");
    refuse_if(name_ == "exaone4" && period == 0 && !kind.rope, "order of sliding layers");
    refuse_if(name_ == "smollm3" && kind.rope.has_value() != ((i + 1) % 4 != 0), "no_rope_layers");
    if (!kind.keys_from) continue;
    const auto borrows = [](const model::LayerKind& it) { return it.keys_from.has_value(); };
    const int64_t first = std::ranges::find_if(a_.layer_kinds, borrows) - a_.layer_kinds.begin();
    refuse_if(kind.keys_from != first - (kind.window > 0 ? 2 : 1), "num_kv_shared_layers");
  }
}

void Family::check_experts() const {
  const bool has_dense_start = is({"deepseek2", "glm4moe"});
  refuse_if(
      !has_dense_start && !std::ranges::all_of(a_.layer_kinds, &model::LayerKind::has_experts),
      "mix of dense layers and experts");
  refuse_if(!has_dense_start && a_.routing.normalizes == is({"olmoe", "qwen2moe"}),
            "norm_topk_prob");
  refuse_if(!a_.routing.is_sigmoid && a_.routing.chosen_groups < a_.routing.groups, "topk_method");
}

void Family::check_ropes() const {
  for (size_t i = 0; i < a_.ropes.size(); ++i) {
    const model::Rope& rope = a_.ropes[i];
    const bool by_factors = rope.type == "llama3" || rope.type == "longrope";
    const bool is_own = is({"deepseek2", "gpt-oss", "mistral3"});
    refuse_if((rope.has_custom_ramp && !is_own) ||
                  (rope.type == "proportional" && name_ != "gemma4") ||
                  (i > 0 && rope.type != "default" && name_ != "gemma4") ||
                  (by_factors && !is({"exaone4", "llama", "phi3"})) ||
                  (name_ == "gemma4" && rope.type != "default" && rope.type != "proportional"),
              "RoPE scaling");
  }
}

}  // namespace hone::formats::gguf
