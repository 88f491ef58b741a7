#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "hone/base/strings.h"
#include "hone/dialects/maxtext/parts.h"

namespace hone::dialects::maxtext {
namespace {

struct NamedShape {
  std::string_view names;  // With spaces between them.
  std::string_view block;
  int64_t layers, width, heads, kv_heads, head_size, mlp, vocabulary, timescale;
  bool tied = false;
  std::string_view more;  // Further keys, as arguments with spaces between them.
};

constexpr auto kShapes = std::to_array<NamedShape>({
    {"llama2-7b", "llama2", 32, 4096, 32, 32, 128, 11008, 32000, 0},
    {"llama2-13b", "llama2", 40, 5120, 40, 40, 128, 13824, 32000, 0},
    {"llama2-70b", "llama2", 80, 8192, 64, 8, 128, 28672, 32000, 0},
    {"llama3-8b llama3.1-8b llama3.1-8b-Instruct", "llama2", 32, 4096, 32, 8, 128, 14336, 128256,
     500000},
    {"llama3-70b llama3.1-70b llama3.1-70b-Instruct llama3.3-70b", "llama2", 80, 8192, 64, 8, 128,
     28672, 128256, 500000},
    {"llama3-405b llama3.1-405b", "llama2", 126, 16384, 128, 8, 128, 53248, 128256, 500000},
    {"mistral-7b", "mistral", 32, 4096, 32, 8, 128, 14336, 32000, 1000000},
    {"gemma-2b", "gemma", 18, 2048, 8, 1, 256, 16384, 256128, 0, true},
    {"gemma-7b", "gemma", 28, 3072, 16, 16, 256, 24576, 256128, 0, true},
    {"gemma2-2b", "gemma2", 13, 2304, 8, 4, 256, 9216, 256128, 0, true},
    {"gemma2-9b", "gemma2", 21, 3584, 16, 8, 256, 14336, 256128, 0, true},
    {"gemma2-27b", "gemma2", 23, 4608, 32, 16, 128, 36864, 256128, 0, true},
    {"gemma3-4b", "gemma3", 34, 2560, 8, 4, 256, 10240, 262144, 1000000, true},
    {"gemma3-12b", "gemma3", 48, 3840, 16, 8, 256, 15360, 262144, 1000000, true},
    {"gemma3-27b", "gemma3", 62, 5376, 32, 16, 128, 21504, 262144, 1000000, true},
    {"qwen2.5-1.5b", "qwen2", 28, 1536, 12, 2, 128, 8960, 151936, 1000000, true},
    {"qwen2.5-7b", "qwen2", 28, 3584, 28, 4, 128, 18944, 152064, 1000000},
    {"qwen2.5-14b", "qwen2", 48, 5120, 40, 8, 128, 13824, 152064, 1000000},
    {"qwen3-0.6b", "qwen3", 28, 1024, 16, 8, 128, 3072, 151936, 1000000, true},
    {"qwen3-1.7b qwen3-1.7b-base", "qwen3", 28, 2048, 16, 8, 128, 6144, 151936, 1000000, true},
    {"qwen3-4b qwen3-4b-base", "qwen3", 36, 2560, 32, 8, 128, 9728, 151936, 1000000, true},
    {"qwen3-4b-thinking-2507", "qwen3", 36, 2560, 32, 8, 128, 9728, 151936, 5000000, true},
    {"qwen3-8b qwen3-8b-base", "qwen3", 36, 4096, 32, 8, 128, 12288, 151936, 1000000},
    {"qwen3-14b qwen3-14b-base", "qwen3", 40, 5120, 40, 8, 128, 17408, 151936, 1000000},
    {"qwen3-32b", "qwen3", 64, 5120, 64, 8, 128, 25600, 151936, 1000000},
    {"mixtral-8x7b", "mixtral", 32, 4096, 32, 8, 128, 14336, 32000, 1000000, false,
     "num_experts=8 num_experts_per_tok=2 base_moe_mlp_dim=14336"},
    {"mixtral-8x22b", "mixtral", 56, 6144, 48, 8, 128, 16384, 32768, 1000000, false,
     "num_experts=8 num_experts_per_tok=2 base_moe_mlp_dim=16384"},
    {"qwen3-30b-a3b", "qwen3_moe", 48, 2048, 32, 4, 128, 768, 151936, 10000000, false,
     "num_experts=128"},
    {"qwen3-30b-a3b-base", "qwen3_moe", 48, 2048, 32, 4, 128, 768, 151936, 1000000, false,
     "num_experts=128"},
    {"qwen3-235b-a22b", "qwen3_moe", 94, 4096, 64, 4, 128, 1536, 151936, 5000000, false,
     "num_experts=128 load_balance_loss_weight=0.001"},
    {"qwen3-480b-a35b", "qwen3_moe", 62, 6144, 96, 8, 128, 2560, 151936, 10000000, false,
     "num_experts=160"},
    {"qwen3-next-80b-a3b", "qwen3_next", 48, 2048, 16, 2, 256, 512, 151936, 10000000, false,
     "num_experts=512 num_experts_per_tok=10"},
    {"qwen3.5-9b", "qwen3_5", 32, 4096, 16, 4, 256, 12288, 248320, 10000000},
    {"qwen3.5-35b-a3b", "qwen3_5", 40, 2048, 16, 2, 256, 512, 248320, 10000000, false,
     "num_experts=256 num_experts_per_tok=8"},
    {"qwen3.5-397b-a17b", "qwen3_5", 60, 4096, 32, 2, 256, 1024, 248320, 10000000, false,
     "num_experts=512 num_experts_per_tok=10 gdn_num_value_heads=64"},
    {"deepseek2-16b", "deepseek", 27, 2048, 16, 16, 128, 10944, 102400, 10000, false,
     "num_experts=64 base_moe_mlp_dim=1408"},
    {"deepseek2-236b", "deepseek", 60, 5120, 128, 128, 128, 12288, 102400, 10000, false,
     "num_experts=160 base_moe_mlp_dim=1536 q_lora_rank=1536 routed_scaling_factor=16"},
    {"deepseek3-671b deepseek3-671b-2dfsdp", "deepseek", 61, 7168, 128, 128, 128, 18432, 129280,
     10000},
    {"deepseek3-671b-batchsplit", "deepseek", 61, 7168, 128, 128, 128, 18432, 129280, 10000, false,
     "n_routing_groups=8 topk_routing_group=4"},
    {"deepseek3-test", "deepseek", 61, 512, 128, 128, 128, 18432, 129280, 10000, false,
     "base_moe_mlp_dim=512"},
    {"deepseek3-tiny", "deepseek", 61, 64, 4, 4, 128, 64, 129280, 10000, false,
     "num_experts=16 base_moe_mlp_dim=64 q_lora_rank=32 kv_lora_rank=16"},
    {"kimi-k2-1t", "deepseek", 61, 7168, 64, 64, 128, 18432, 163840, 50000, false,
     "num_experts=384 first_num_dense_layers=1 routed_scaling_factor=2.827 "
     "max_position_embeddings=131072 rope_factor=32 beta_fast=1"},
    {"gpt-oss-20b", "gpt_oss", 24, 2880, 64, 8, 64, 2880, 201088, 150000, false, "num_experts=32"},
    {"gpt-oss-120b", "gpt_oss", 36, 2880, 64, 8, 64, 2880, 201088, 150000, false,
     "num_experts=128"},
    {"olmo3-7b", "olmo3", 32, 4096, 32, 32, 128, 11008, 100278, 500000},
    {"olmo3-7b-pt", "olmo3", 32, 4096, 32, 32, 128, 11008, 100278, 500000, false,
     "rope_type=default"},
    {"olmo3-32b", "olmo3", 64, 5120, 40, 8, 128, 27648, 100278, 500000},
    {"gemma4-e2b", "gemma4_small", 35, 1536, 8, 1, 256, 6144, 262144, 1000000, true,
     "num_kv_shared_layers=20 use_double_wide_mlp=true"},
    {"gemma4-e4b", "gemma4_small", 42, 2560, 8, 2, 256, 10240, 262144, 1000000, true,
     "num_kv_shared_layers=18"},
    {"gemma4-26b", "gemma4", 30, 2816, 16, 8, 256, 2112, 262144, 1000000, true,
     "global_num_kv_heads=2 num_experts=128 num_experts_per_tok=8 base_moe_mlp_dim=704 "
     "load_balance_loss_weight=0.001"},
    {"gemma4-31b", "gemma4", 60, 5376, 32, 16, 256, 21504, 262144, 1000000, true,
     "global_num_kv_heads=4"},
    {"gpt3-52k", "gpt3", 1, 16, 2, 2, 8, 64, 1024, 0, true},
    {"gpt3-6b", "gpt3", 48, 3072, 12, 12, 256, 12288, 32768, 0, true},
    {"gpt3-22b", "gpt3", 48, 6144, 24, 24, 256, 24576, 32768, 0, true},
    {"gpt3-175b", "gpt3", 96, 12288, 96, 96, 128, 49152, 50304, 0, true},
});

Json keys_of_block(const NamedShape& shape) {
  Json keys = {{"normalization_layer_epsilon", 1e-5}, {"mlp_activations", {"silu", "linear"}}};
  const bool is_gemma = shape.block.starts_with("gemma");
  const bool is_qwen = shape.block.starts_with("qwen");
  if (is_gemma || is_qwen) keys["normalization_layer_epsilon"] = 1e-6;
  if (is_gemma) keys["mlp_activations"] = {"gelu", "linear"};
  if (is_qwen) keys["normalize_embedding_logits"] = false;
  if (shape.block == "qwen2") keys["attention_bias"] = true;
  if (shape.block == "qwen3") keys["use_qk_norm"] = true;
  if (shape.block == "gemma2" || shape.block == "gemma3")
    keys.update({{"use_post_attn_norm", true}, {"use_post_ffw_norm", true}});
  if (shape.block == "gemma2") {
    keys.update({{"sliding_window_size", 4096},
                 {"attn_logits_soft_cap", 50},
                 {"final_logits_soft_cap", 30}});
  } else if (shape.block == "gemma3") {
    keys.update({{"sliding_window_size", 1024},
                 {"local_rope_max_timescale", 10000},
                 {"rope_linear_scaling_factor", 8}});
  } else if (shape.block == "gpt3") {
    keys.update({{"mlp_activations", Json::array({"gelu"})},
                 {"trainable_position_size", shape.layers == 1 ? 2048 : 16384},
                 {"normalize_embedding_logits", false},
                 {"opt_type", "adam_pax"}});
    if (shape.vocabulary == 32768) keys["max_target_length"] = 1024;
  }
  return keys;
}

// What the models of a newer block share, by a start of their names.
constexpr auto kSharedKeys = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"qwen3-30b qwen3-235b qwen3-480b", "use_qk_norm=true num_experts_per_tok=8"},
    {"qwen3-next qwen3.5", "inhomogeneous_layer_cycle_interval=4 partial_rotary_factor=0.25"},
    {"deepseek kimi", "attention_type=mla rope_type=yarn normalization_layer_epsilon=1e-6"},
    {"deepseek2",
     "first_num_dense_layers=1 num_experts_per_tok=6 shared_experts=2 routed_score_func=softmax "
     "mscale=0.707"},
    {"deepseek3 kimi",
     "first_num_dense_layers=3 num_experts=256 num_experts_per_tok=8 base_moe_mlp_dim=2048 "
     "shared_experts=1 routed_scaling_factor=2.5 routed_score_func=sigmoid routed_bias=true "
     "q_lora_rank=1536"},
    {"gpt-oss",
     "num_experts_per_tok=4 sliding_window_size=128 attention_bias=true attention_sink=true "
     "mlp_bias=true routed_bias=true mlp_activations_limit=7 rope_type=yarn rope_factor=32 "
     "rope_interleave=false rope_truncate=false rope_attention_scaling=true"},
    {"olmo3",
     "normalization_layer_epsilon=1e-6 use_qk_norm=true sliding_window_size=4096 rope_type=yarn "
     "rope_factor=8 original_max_position_embeddings=8192 rope_interleave=false "
     "rope_attention_scaling=true"},
    {"gemma4",
     "global_head_dim=512 use_post_attn_norm=true use_post_ffw_norm=true v_norm_with_scale=false "
     "local_rope_max_timescale=10000 final_logits_soft_cap=30"},
    {"gemma4-e",
     "sliding_window_size=512 hidden_size_per_layer_input=256 vocab_size_per_layer_input=262144"},
    {"gemma4-26b gemma4-31b", "sliding_window_size=1024 share_kv_projections=true"},
});

void add_keys(std::string_view arguments, Json& keys) {
  if (arguments.empty()) return;
  for (const std::string& argument : split(arguments, " ")) {
    const Names sides = split(argument, "=");
    const Json value = Json::parse(sides[1], nullptr, /*allow_exceptions=*/false);
    keys[sides[0]] = value.is_discarded() ? Json(sides[1]) : value;
  }
}

[[noreturn]] void refuse_model(const Node& name, const Names& known) {
  const auto near = nearest(name.text, known);
  name.refuse("model_name",
              fmt::format("`{:.60}` is not a text model that hone knows; {}", name.text,
                          near ? fmt::format("did you mean `{}`?", *near)
                               : fmt::format("use one of {}", fmt::join(known, ", "))));
}

}  // namespace

Node named_model(const Node& name) {
  Names known;
  for (const NamedShape& shape : kShapes) {
    const Names names = split(shape.names, " ");
    known.insert(known.end(), names.begin(), names.end());
    if (std::ranges::count(names, name.text) == 0) continue;
    Json keys = keys_of_block(shape);
    keys.update({{"decoder_block", shape.block},
                 {"base_num_decoder_layers", shape.layers},
                 {"base_emb_dim", shape.width},
                 {"base_num_query_heads", shape.heads},
                 {"base_num_kv_heads", shape.kv_heads},
                 {"head_dim", shape.head_size},
                 {"base_mlp_dim", shape.mlp},
                 {"vocab_size", shape.vocabulary},
                 {"logits_via_embedding", shape.tied}});
    if (shape.timescale > 0) keys["rope_max_timescale"] = shape.timescale;
    for (const auto& [starts, arguments] : kSharedKeys) {
      const auto is_start = [&](const std::string& start) { return name.text.starts_with(start); };
      if (std::ranges::any_of(split(starts, " "), is_start)) add_keys(arguments, keys);
    }
    add_keys(shape.more, keys);
    return node_of(keys, "the model " + name.text);
  }
  refuse_model(name, known);
}

}  // namespace hone::dialects::maxtext
