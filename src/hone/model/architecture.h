#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "hone/base/json.h"
#include "hone/model/rope.h"
#include "hone/ops/options.h"

namespace hone::model {

// What a family's checkpoints call each module. Those from `attention_norm` on follow `layer` and
// its number. A module that the family lacks has no name.
struct ModuleNames {
  std::string body;  // Starts every name but the head's. A checkpoint of the bare body omits it.
  std::string tokens, positions, final_norm, layer;
  std::string attention_norm, attention_out, mlp_norm, mlp_out;
  std::vector<std::string> attention_in;  // Query, key and value, or one module for all three.
  std::vector<std::string> mlp_in;        // Gate and up, or one module for all that there is.
  std::string query_norm, key_norm;       // Of each head.
  std::string attention_out_norm, mlp_out_norm;
  std::string head = "lm_head";
  std::string query_scale;  // A learned factor for each place in a head.
  std::string sinks;
  std::string embedding_norm;
  std::string router, experts;
  std::string shared_expert;  // Its modules are named like a dense layer's, with this for `mlp`.
  std::string shared_gate;

  std::string layer_prefix(size_t index) const {
    return body + layer + "." + std::to_string(index) + ".";
  }
};

// Where the published files differ from transformers' model in memory.
struct StoredNames {
  std::vector<std::pair<std::string, std::string>> renames;  // Parts of names: in memory, in files.
  // Gate, up and down, if each expert has tensors of its own. Or else they are in stacks.
  std::vector<std::string> expert_parts;
  std::vector<std::string> unused;  // Starts of names that transformers does not read either.
  bool nests_text_model = false;    // All of it, with its head, is under `language_model.`.
  bool loads_as_text = false;  // AutoModelForCausalLM takes only the text part of a larger model.
  std::vector<int64_t> fp8_block;  // The rows and columns that share a scale, if that is stated.
};

// What lets a token see those before it.
enum class Mixer { kAttention, kLatentAttention, kConvolution, kDeltaNet };

// What may differ from layer to layer.
struct LayerKind {
  int64_t window = 0;          // 0 sees all earlier tokens.
  std::optional<size_t> rope;  // Which of the architecture's.
  Mixer mixer = Mixer::kAttention;
  bool has_experts = false;
  // A family leaves these 0 to take the architecture's.
  int64_t head_size = 0;
  int64_t kv_heads = 0;
  int64_t mlp_size = 0;
  bool values_are_keys = false;      // Before the keys' norm and rotation.
  std::optional<int64_t> keys_from;  // The earlier layer whose keys and values it attends to.

  bool attends() const { return mixer == Mixer::kAttention || mixer == Mixer::kLatentAttention; }
};

// How a router turns its logits into experts and their weights.
struct Routing {
  // And not a softmax. A bias then shifts the choice, and a group counts as its best two experts.
  bool is_sigmoid = false;
  bool normalizes = true;  // The chosen experts' weights add up to `scale`.
  double spare = 0;        // Or to less, since this much is added to their sum.
  double scale = 1;
  int64_t groups = 1;
  int64_t chosen_groups = 1;
};

// The experts' block, where it is not the usual one.
enum class ExpertStyle {
  kUsual,
  kGranite,  // peft's `gate_proj` and `up_proj` do not reach its experts.
  kGptOss,   // Biases, gate and up in alternate columns, clamps, and stacks of [in, out].
  kGemma,    // A norm on both sides of the experts and of the shared MLP, and scales in the router.
};

// Of latent attention (DeepSeek-AI, 2024). The architecture's head size is that of the queries.
struct LatentSizes {
  int64_t queries = 0;  // 0 if they are projected in one step.
  int64_t keys = 0;     // And values.
  int64_t turned = 0;   // The end of each head, which RoPE turns. All keys share theirs.
  int64_t value_size = 0;
};

struct DeltaNetSizes {
  int64_t key_heads = 0, value_heads = 0, key_size = 0, value_size = 0;
  bool is_fused = false;  // Two projections, each laid out by heads of keys, in place of four.
};

// How a matrix starts at random.
struct Initializer {
  enum class Distribution { kNormal, kTruncatedNormal, kUniform, kLogOfRate };
  enum class Divisor { kOne, kRootOfInputs, kRootOfMeanWidth };

  Distribution distribution = Distribution::kNormal;
  double deviation = 0.02;  // Before any cut.
  Divisor divisor = Divisor::kOne;
  double cut = 2;  // In deviations.
};

enum class Matrix { kEmbedding, kQuery, kKeyValue, kAttentionOut, kMlpIn, kMlpOut, kHead, kRouter };

// Rates in training.
struct Dropout {
  double embedding = 0;
  double residual = 0;   // Of what each branch of a layer adds.
  double attention = 0;  // Of the softmax's weights.
};

// The decoder's switches. A family is a way to set them from its config.json.
struct Architecture {
  Json config;        // The config.json that describes this to transformers.
  Json whole_config;  // If the decoder is the text part of a larger model, that model's.
  std::string model_type;
  ModuleNames names;
  StoredNames stored;

  int64_t vocab_size = 0;
  int64_t max_positions = 0;
  int64_t hidden_size = 0;
  int64_t mlp_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t padding_id = -1;  // Looking this token up adds nothing to its row's gradient.

  int64_t experts = 0;
  int64_t experts_per_token = 0;
  int64_t expert_size = 0;
  int64_t shared_expert_size = 0;
  Routing routing;
  ExpertStyle expert_style = ExpertStyle::kUsual;

  LatentSizes latent;
  DeltaNetSizes delta_net;
  int64_t convolution_taps = 0;  // 0 if no layer has a recurrent state.
  bool convolution_bias = false;
  int64_t layer_input_size = 0;  // Of an embedding that each layer has for itself.

  ops::NormKind norm = ops::NormKind::kRms;
  double norm_eps = 0;
  ops::Activation activation = ops::Activation::kSilu;
  bool norm_adds_one = false;
  bool norm_bias = true;  // Of a layer norm.
  bool gated_mlp = true;
  // The feed-forward block reads the layer's input. Without a norm of its own, it has the mixer's.
  bool is_parallel = false;
  bool scales_layers = false;  // Each layer's output, by a constant of its own.
  double embedding_scale = 1;
  double residual_scale = 1;  // Of what each branch of a layer adds.
  double logit_scale = 1;
  std::vector<Rope> ropes;
  std::vector<LayerKind> layer_kinds;
  double attention_scale = 1;
  bool attention_scale_falls_by_layer = false;
  bool rotates_neighbours = false;
  bool has_alibi = false;
  bool interleaves_heads = false;  // A fused projection has queries, key and value group by group.
  bool norms_span_heads = false;   // Those of the queries and the keys.
  bool norms_values = false;       // Without a weight.
  bool gates_attention = false;    // Each head of queries is followed by a gate for its output.
  double attention_soft_cap = 0;
  double logit_soft_cap = 0;
  bool attention_bias = false;  // Of query, key and value.
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool transposed_weights = false;
  bool tied_head = false;
  bool head_bias = false;
  // Of a classifier, or the one of a reward model. If there are any, the head has a row for each.
  std::vector<std::string> labels;

  double init_deviation = 0.02;
  bool scales_residual_init = false;  // Output projections start smaller, by sqrt(2 * layers).
  Dropout dropout;
  double balance_weight = 0;
  bool balances_by_default = false;      // transformers' output_router_logits.
  std::vector<std::string> unread_keys;  // Of config.json; transformers does not read them either.
  // Set if bitsandbytes has stored the linear layers in NF4: the modules that it left plain.
  std::optional<std::vector<std::string>> spared_by_nf4;

  // No family of transformers has these.
  bool sinusoidal_positions = false;
  bool scales_positions = false;               // By embedding_scale, as the tokens are.
  std::map<Matrix, Initializer> initializers;  // One that is absent follows init_deviation.
};

inline constexpr const char* kScoreHead = "score";

// Makes it describe transformers' ...ForSequenceClassification with these labels.
void set_labels(Architecture& architecture, std::vector<std::string> labels);

// kAllow still refuses a key that would change the arithmetic. kTrust is for the config in a
// checkpoint, with which hone itself has trained.
enum class UnknownKeys { kTrust, kAllow, kRefuse };

// Errors start with `origin`. A published config.json carries many keys that only other programs
// read; in one that the user typed, an unknown key is a mistake.
Architecture read_architecture(const Json& config, const std::string& origin, UnknownKeys unknown);

}  // namespace hone::model
