// A checkpoint's manifest, with the model's and the adapter's configs inside it.
#include <nlohmann/json.hpp>

#include "fuzz/target.h"
#include "hone/base/hash.h"
#include "hone/formats/peft/peft.h"
#include "hone/train/progress.h"

namespace hone::fuzz {
namespace {

// With the right checksum, which the fuzzer would never find.
std::string sealed(std::string_view input) {
  Json manifest = Json::parse(input, nullptr, /*allow_exceptions=*/false);
  if (!manifest.is_object() || manifest.erase("checksum") == 0) return std::string(input);
  manifest["checksum"] = Hasher().add(dump_json(manifest)).hex();
  return dump_json(manifest);
}

void read_checkpoint_folder(std::string_view input) {
  static const std::string weights =
      read_file(HONE_SOURCE "/tests/train/released/v1/lora/checkpoints/step-3/model.safetensors");
  static const fs::path folder = write_input("step/model.safetensors", weights).parent_path();
  write_input("step/manifest.json", sealed(input));
  const auto checkpoint = formats::read_checkpoint(folder, formats::Files::kAllUnchecked);
  // What formats::load reads. It is not called, since it would fetch an adapter's base.
  const Json& manifest = checkpoint.manifest;
  require(checkpoint.files.contains("model"), "the checkpoint has no model");
  if (manifest.contains("adapter")) {
    formats::peft::parse_config(manifest.at("adapter"), "adapter");
    require(manifest.at("base_checksum").is_string(), "the base has no checksum");
    if (manifest.contains("base_quantization")) {
      formats::peft::parse_quantization(manifest.at("base_quantization"), "quantization");
    }
  } else {
    model::read_architecture(manifest.at("config"), "config", model::UnknownKeys::kAllow);
    require(manifest.contains("generation_config"), "the model has no generation config");
  }
  const train::Progress progress = train::read_progress(checkpoint, folder);
  require(progress.step >= 0 && !config::name_of(progress.precision).empty(), "absurd progress");
}

std::vector<std::string> manifest_seeds() {
  std::vector<std::string> seeds;
  const auto add = [&](const char* run, const char* changes) {
    Json manifest = read_json_object(fs::path(HONE_SOURCE "/tests/train/released/v1") / run /
                                     "checkpoints/step-3/manifest.json");
    manifest["files"] = {{"model.safetensors", ""}};
    // Configs have a target of their own.
    manifest["run_config"] = Json::parse(R"({"model": {"source": "m"}, "data": {"train": "t"}})");
    manifest.update(Json::parse(changes), /*merge_objects=*/true);
    seeds.push_back(dump_json(manifest));
  };
  add("lora", "{}");
  add("lora", R"({"base_quantization": {"type": "nf4"}})");
  add("full", "{}");
  add("full", R"({"config": {"model_type": "gpt2", "n_embd": 8, "n_head": 2, "n_layer": 1}})");
  add("full", R"({"config": {"model_type": "gemma3_text", "head_dim": 4, "sliding_window": 4,
      "sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 2}}})");
  add("full", R"({"config": {"model_type": "qwen3", "layer_types": ["full_attention"],
      "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 4}}})");
  return seeds;
}

std::string manifest_words() {
  return "llama mistral qwen2 gemma gemma2 phi3 smollm3 llama3 dynamic longrope bf16 fp16 auto";
}

const bool kManifest = declare({read_checkpoint_folder, manifest_seeds, manifest_words});

}  // namespace
}  // namespace hone::fuzz
