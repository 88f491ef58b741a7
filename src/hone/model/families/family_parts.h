#pragma once

#include <functional>
#include <optional>

#include "hone/model/families/families.h"

// What the readers of several families share.
namespace hone::model {

inline constexpr int64_t kMostLayers = 4096;

// transformers' defaults for a family of Llama's kind. 0 follows from the other sizes.
struct Defaults {
  int64_t vocab_size, max_positions, hidden_size, mlp_size, layers, heads, kv_heads, head_size;
  double norm_eps = 1e-6;
  bool tied_head = false;
  std::optional<int64_t> padding_id;
};

ModuleNames llama_names();

ops::Activation read_activation(JsonKeys& keys, const std::string& key,
                                const std::string& fallback);
// The place of the key's word among `words`, the first of which is the default.
size_t read_choice(JsonKeys& keys, const std::string& key, const std::vector<std::string>& words);
// For a key whose null turns something off, while its absence takes the default.
int64_t read_window(JsonKeys& keys, int64_t fallback);
double read_rate(JsonKeys& keys, const std::string& key, double fallback);
// A whole number that may be 0.
int64_t read_count(JsonKeys& keys, const std::string& key, int64_t fallback);
// Whether each layer's number is in the list. Nothing if the key is absent.
std::optional<std::vector<bool>> read_layer_list(JsonKeys& keys, const std::string& key,
                                                 int64_t layers);
// Whether each layer is of the type `other` and not `full_attention`, by `layer_types`. Older files
// leave that to the family's rule.
std::vector<bool> read_layer_types(JsonKeys& keys, int64_t layers, const std::string& other,
                                   const std::function<bool(int64_t)>& rule);
void require_multiple(const JsonKeys& keys, const std::string& key, int64_t divisor,
                      std::string_view of, int64_t whole);
// Refuses a key that is set. `block` is what it would need.
void refuse_switch(JsonKeys& keys, const std::string& key, std::string_view block);

Architecture read_sizes(JsonKeys& keys, const Defaults& defaults);
// Also the activation and RoPE, which may turn only a share of each head unless `turned` is 0.
Architecture read_llama_kind(JsonKeys& keys, const Defaults& defaults, double theta = 10000,
                             double turned = 0);
void read_attention_bias(JsonKeys& keys, Architecture& a);
void read_granite_scales(JsonKeys& keys, Architecture& a);
void read_layer_norm(JsonKeys& keys, const std::string& eps_key, Architecture& a);

// `init`, which is hone's own key in any family.
void read_initializers(JsonKeys keys, Architecture& a);

void add_rope(Rope rope, Architecture& a);
// One for the layers without a window and then one for those with, as Gemma 3 has them.
void read_two_ropes(JsonKeys& keys, double far_theta, double near_theta, Architecture& a);
// Gives a config without any keys for RoPE's scaling these.
Rope read_rope_or(JsonKeys& keys, const Json& parameters, const RopeDefaults& defaults);
void place_windows(JsonKeys& keys, int64_t window, const std::function<bool(int64_t)>& slides,
                   Architecture& a);

void add_head_norms(Architecture& a);
// Norms of what a branch adds, under Gemma 2's names.
void add_branch_norms(bool after_attention, bool after_mlp, Architecture& a);

// transformers' defaults for a mixture of experts.
struct ExpertDefaults {
  int64_t experts, per_token, size;  // With a size of 0, it is that of a dense layer.
  double balance_weight = 0.001;
};

// Puts experts into every layer, under Qwen's names.
void read_experts(JsonKeys& keys, const ExpertDefaults& defaults, Architecture& a);
// Also Qwen's dense layers, and its gated shared expert unless `shared_size` is 0.
void read_qwen_experts(JsonKeys& keys, const ExpertDefaults& defaults, int64_t shared_size,
                       Architecture& a);

// The tables that families() joins.
std::vector<Family> dense_families();
std::vector<Family> gemma_families();
std::vector<Family> gpt_families();
std::vector<Family> hybrid_families();
std::vector<Family> mixture_families();

}  // namespace hone::model
