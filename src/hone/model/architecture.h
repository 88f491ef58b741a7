#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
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
  // With experts, `mlp_in` and `mlp_out` follow `experts` and each one's number.
  std::string router, experts;
  std::string stored_router, stored_experts_in, stored_experts_out;  // Whole tensors, in files.

  std::string layer_prefix(size_t index) const {
    return body + layer + "." + std::to_string(index) + ".";
  }
};

// What may differ from layer to layer.
struct LayerKind {
  int64_t window = 0;          // 0 sees all earlier tokens.
  std::optional<size_t> rope;  // Which of the architecture's.
};

// How a matrix starts at random.
struct Initializer {
  enum class Distribution { kNormal, kTruncatedNormal, kUniform };
  enum class Divisor { kOne, kRootOfInputs, kRootOfMeanWidth };

  Distribution distribution = Distribution::kNormal;
  double deviation = 0.02;  // Before any cut.
  Divisor divisor = Divisor::kOne;
  double cut = 2;  // In deviations.
};

enum class Matrix { kEmbedding, kQuery, kKeyValue, kAttentionOut, kMlpIn, kMlpOut, kHead };

// Rates in training.
struct Dropout {
  double embedding = 0;
  double residual = 0;   // Of what each branch of a layer adds.
  double attention = 0;  // Of the softmax's weights.
};

// The decoder's switches. A family is a way to set them from its config.json.
struct Architecture {
  Json config;        // The config.json that describes this to transformers.
  Json whole_config;  // If the decoder is the text part of a model that sees images, that model's.
  std::string model_type;
  ModuleNames names;

  int64_t vocab_size = 0;
  int64_t max_positions = 0;
  int64_t hidden_size = 0;
  int64_t mlp_size = 0;  // With experts, of each.
  int64_t experts = 0;
  int64_t experts_per_token = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t padding_id = -1;  // Looking this token up adds nothing to its row's gradient.

  ops::NormKind norm = ops::NormKind::kRms;
  double norm_eps = 0;
  ops::Activation activation = ops::Activation::kSilu;
  bool norm_adds_one = false;
  bool gated_mlp = true;
  double embedding_scale = 1;
  double residual_scale = 1;  // Of what each branch of a layer adds.
  double logit_scale = 1;
  std::vector<Rope> ropes;
  std::vector<LayerKind> layer_kinds;
  double attention_scale = 1;
  bool attention_scale_falls_by_layer = false;
  double attention_soft_cap = 0;
  double logit_soft_cap = 0;
  bool attention_bias = false;  // Of query, key and value.
  bool attention_out_bias = false;
  bool mlp_bias = false;
  bool transposed_weights = false;
  bool tied_head = false;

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
  bool scales_positions = false;  // By embedding_scale, as the tokens are.
  bool rotates_neighbours = false;
  bool head_bias = false;
  std::map<Matrix, Initializer> initializers;  // One that is absent follows init_deviation.
};

// kAllow still refuses a key that would change the arithmetic. kTrust is for the config in a
// checkpoint, with which hone itself has trained.
enum class UnknownKeys { kTrust, kAllow, kRefuse };

// Errors start with `origin`. A published config.json carries many keys that only other programs
// read; in one that the user typed, an unknown key is a mistake.
Architecture read_architecture(const Json& config, const std::string& origin, UnknownKeys unknown);

}  // namespace hone::model
