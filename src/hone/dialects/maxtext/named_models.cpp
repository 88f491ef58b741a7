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

[[noreturn]] void refuse_model(const Node& name, const Names& known) {
  const auto has = [&](const char* part) { return name.text.find(part) != std::string::npos; };
  if (std::ranges::any_of(
          std::array{"mixtral", "deepseek", "llama4", "gpt-oss", "kimi", "envy", "b-a"}, has)) {
    name.refuse("model_name", fmt::format("`{:.60}` has experts (num_experts), which hone does not "
                                          "support; use a dense model",
                                          name.text));
  }
  const auto near = nearest(name.text, known);
  name.refuse("model_name",
              fmt::format("`{:.60}` is not a dense text model that hone knows; {}", name.text,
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
    return node_of(keys, "the model " + name.text);
  }
  refuse_model(name, known);
}

}  // namespace hone::dialects::maxtext
