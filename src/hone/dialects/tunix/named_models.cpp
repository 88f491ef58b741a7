#include <algorithm>
#include <array>

#include "hone/base/strings.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects::tunix {
namespace {

struct NamedShape {
  std::string_view owner, names;  // With spaces between the names.
  std::string_view type;
  int64_t layers, width, heads, kv_heads, head_size, mlp, vocabulary;
  bool tied = true;
  int64_t window = 0;
};

constexpr auto kShapes = std::to_array<NamedShape>({
    {"meta-llama", "Llama-3.2-1B Llama-3.2-1B-Instruct", "llama", 16, 2048, 32, 8, 64, 8192,
     128256},
    {"meta-llama", "Llama-3.2-3B Llama-3.2-3B-Instruct", "llama", 28, 3072, 24, 8, 128, 8192,
     128256},
    {"meta-llama", "Llama-3.1-8B Llama-3.1-8B-Instruct", "llama", 32, 4096, 32, 8, 128, 14336,
     128256, false},
    {"meta-llama", "Llama-3.1-70B Meta-Llama-3-70B", "llama", 80, 8192, 64, 8, 128, 28672, 128256,
     false},
    {"meta-llama", "Llama-3.1-405B", "llama", 126, 16384, 128, 8, 128, 53248, 128256, false},
    {"Qwen", "Qwen2.5-0.5B Qwen2.5-0.5B-Instruct Qwen2.5-Coder-0.5B", "qwen2", 24, 896, 14, 2, 64,
     4864, 151936},
    {"Qwen", "Qwen2.5-1.5B Qwen2.5-1.5B-Instruct Qwen2.5-Math-1.5B", "qwen2", 28, 1536, 12, 2, 128,
     8960, 151936},
    {"deepseek-ai", "DeepSeek-R1-Distill-Qwen-1.5B", "qwen2", 28, 1536, 12, 2, 128, 8960, 151936,
     false},
    {"Qwen", "Qwen2.5-3B Qwen2.5-3B-Instruct Qwen2.5-Coder-3B", "qwen2", 36, 2048, 16, 2, 128,
     11008, 151936},
    {"Qwen", "Qwen2.5-7B Qwen2.5-7B-Instruct Qwen2.5-Coder-7B", "qwen2", 28, 3584, 28, 4, 128,
     18944, 152064, false},
    {"Qwen", "Qwen3-0.6B Qwen3-0.6B-Base", "qwen3", 28, 1024, 16, 8, 128, 3072, 151936},
    {"Qwen", "Qwen3-1.7B Qwen3-1.7B-Base", "qwen3", 28, 2048, 16, 8, 128, 6144, 151936},
    {"Qwen", "Qwen3-4B Qwen3-4B-Base Qwen3-4B-Instruct-2507 Qwen3-4B-Thinking-2507", "qwen3", 36,
     2560, 32, 8, 128, 9728, 151936},
    {"Qwen", "Qwen3-8B Qwen3-8B-Base", "qwen3", 36, 4096, 32, 8, 128, 12288, 151936, false},
    {"Qwen", "Qwen3-14B Qwen3-14B-Base", "qwen3", 40, 5120, 40, 8, 128, 17408, 151936, false},
    {"Qwen", "Qwen3-32B", "qwen3", 64, 5120, 64, 8, 128, 25600, 151936, false},
    {"google", "gemma-2b gemma-2b-it gemma-1.1-2b-it", "gemma", 18, 2048, 8, 1, 256, 16384, 256128},
    {"google", "gemma-7b gemma-7b-it gemma-1.1-7b-it", "gemma", 28, 3072, 16, 16, 256, 24576,
     256128},
    {"google", "gemma-2-2b gemma-2-2b-it", "gemma2", 26, 2304, 8, 4, 256, 9216, 256128, true, 4096},
    {"google", "gemma-2-9b gemma-2-9b-it", "gemma2", 42, 3584, 16, 8, 256, 14336, 256128, true,
     4096},
    {"google", "gemma-3-270m gemma-3-270m-it", "gemma3_text", 18, 640, 4, 1, 256, 2048, 262144,
     true, 512},
    {"google", "gemma-3-1b-pt gemma-3-1b-it", "gemma3_text", 26, 1152, 4, 1, 256, 6912, 262144,
     true, 512},
    {"google", "gemma-3-4b-pt gemma-3-4b-it", "gemma3_text", 34, 2560, 8, 4, 256, 10240, 262144,
     true, 1024},
    {"google", "gemma-3-12b-pt gemma-3-12b-it", "gemma3_text", 48, 3840, 16, 8, 256, 15360, 262144,
     true, 1024},
    {"google", "gemma-3-27b-pt gemma-3-27b-it", "gemma3_text", 62, 5376, 32, 16, 128, 21504, 262144,
     true, 1024},
    {"google", "gemma-4-E2B gemma-4-E2B-it", "gemma4_text", 35, 1536, 8, 1, 256, 6144, 262144, true,
     512},
});

// `Qwen/Qwen2.5-0.5B` and `qwen2p5_0p5b` are one model.
std::string plain_name(std::string_view id) {
  std::string plain;
  for (const char c : lowercase(id.substr(id.rfind('/') + 1))) {
    if (c != '-' && c != '_') plain += c == '.' ? 'p' : c;
  }
  return plain.starts_with("meta") ? plain.substr(4) : plain;
}

Json config_of(const NamedShape& shape) {
  Json config = {{"model_type", shape.type},
                 {"vocab_size", shape.vocabulary},
                 {"max_position_embeddings", shape.type.starts_with("gemma") ? 8192 : 32768},
                 {"hidden_size", shape.width},
                 {"intermediate_size", shape.mlp},
                 {"num_hidden_layers", shape.layers},
                 {"num_attention_heads", shape.heads},
                 {"num_key_value_heads", shape.kv_heads},
                 {"tie_word_embeddings", shape.tied},
                 {"dtype", "bfloat16"}};
  if (shape.type != "llama" && shape.type != "qwen2") config["head_dim"] = shape.head_size;
  if (shape.window > 0) config["sliding_window"] = shape.window;
  if (shape.type != "gemma4_text") return config;
  config.update({{"hidden_size_per_layer_input", 256},
                 {"num_kv_shared_layers", 20},
                 {"use_double_wide_mlp", true}});
  for (int64_t layer = 1; layer <= shape.layers; ++layer)
    config["layer_types"].push_back(layer % 5 == 0 ? "full_attention" : "sliding_attention");
  return config;
}

}  // namespace

std::optional<NamedModel> find_named_model(const Section& model) {
  const std::string plain = plain_name(model.text("model_id"));
  for (const NamedShape& shape : kShapes) {
    for (const std::string& name : split(shape.names, " ")) {
      if (plain_name(name) == plain)
        return NamedModel{fmt::format("{}/{}", shape.owner, name), config_of(shape)};
    }
  }
  return std::nullopt;
}

}  // namespace hone::dialects::tunix
