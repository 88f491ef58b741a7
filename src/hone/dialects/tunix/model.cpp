#include <algorithm>

#include "hone/config/text_file.h"
#include "hone/dialects/modules.h"
#include "hone/dialects/tunix/parts.h"

namespace hone::dialects::tunix {
namespace {

constexpr int64_t kLayersIfUnknown = 128;

// Kaggle has each Gemma's safetensors beside its Orbax checkpoint.
std::string kaggle_twin(const std::string& hub_id) {
  const std::string name = hub_id.substr(hub_id.find('/') + 1);
  if (name.starts_with("gemma-2-")) return "kaggle://google/gemma-2/transformers/" + name;
  if (name.starts_with("gemma-3-")) return "kaggle://google/gemma-3/transformers/" + name;
  return "kaggle://google/gemma/transformers/" + name.substr(name.find('-') + 1);
}

void add_source(const Section& model, const std::optional<NamedModel>& named, Json& native) {
  Translation& translation = model.translation();
  const std::string id = model.text("model_id");
  const std::string path = expand_home(model.text("model_path"));
  if (named && is_orbax(path) && lowercase(model.text("model_source")) != "huggingface") {
    native.update({{"source", named->hub_id}, {"shape", named->shape}, {"weights", path}});
    return;
  }
  if (!model.has("model_source")) {
    if (path.empty())
      model.refuse("model_path", "missing; with no model_source it names a local folder");
    native["source"] = path;
    translation.note(
        "{}: an empty one means the local model_path, as Tunix's docs say, though its code "
        "refuses it; {}=huggingface is what that accepts",
        model.name_of("model_source"), model.name_of("model_source"));
    return;
  }
  const std::string source = model.word("model_source", {"huggingface", "kaggle", "gcs"});
  if (source == "huggingface" && (!named || id.find('/') != std::string::npos)) {
    native["source"] = id;
    if (!path.empty()) model.list_idle("model_path", "the hub goes by model_id");
    if (!named || holds_weights(id)) return;
  } else if (source == "huggingface") {
    native["source"] = named->hub_id;
  } else if (holds_weights(path) || path.find("/transformers/") != std::string::npos) {
    native["source"] = holds_weights(path) ? path : "kaggle://" + path;
    return;
  } else if (named && named->hub_id.starts_with("google/")) {
    native["source"] = source == "kaggle" ? kaggle_twin(named->hub_id) : named->hub_id;
    translation.note(
        "in place of the Orbax checkpoint on {}, hone loads the same model's safetensors from {}",
        source == "kaggle" ? "Kaggle" : "GCS", native["source"].get<std::string>());
  } else {
    model.refuse("model_id",
                 "is no model that hone knows; use model_source=huggingface, or name the model in "
                 "model.source and its Orbax checkpoint in model.weights");
  }
  native["shape"] = named->shape;
  if (named->shape["model_type"] == "llama" && translation.overridden("model") == nullptr)
    translation.note(
        "Tunix's Llama has RoPE of base 1,000,000 without scaling; hone keeps the RoPE with which "
        "the model was trained");
}

// Gemma's attention has its own names, and some of its modules are several of ours with one A.
std::vector<ModuleName> module_names(const std::optional<NamedModel>& named) {
  const bool is_gemma = named && named->shape["model_type"].get<std::string>().starts_with("gemma");
  const bool is_fused =
      is_gemma && named->shape["num_attention_heads"] == named->shape["num_key_value_heads"];
  std::vector<ModuleName> modules;
  for (const std::string name : {"q_proj", "k_proj", "v_proj", "o_proj"}) {
    if (!is_gemma) modules.push_back({"layers/#/attn/" + name, "self_attn." + name});
    if (named && !is_gemma) continue;
    const char* own = name == "q_proj" ? "q" : "kv";
    if (is_fused) own = "qkv";
    if (name == "o_proj") own = "attn_vec";
    modules.push_back({fmt::format("layers/#/attn/{}_einsum", own), "self_attn." + name});
  }
  for (const std::string name : {"gate_proj", "up_proj", "down_proj"})
    modules.push_back({"layers/#/mlp/" + name, "mlp." + name});
  return modules;
}

void add_lora(const Section& lora, const std::optional<NamedModel>& named, Json& native) {
  const std::vector<ModuleName> modules = module_names(named);
  const NameTest matches = regex_test(lora, "module_path", /*whole=*/true);
  Names targets = select_modules(
      modules, named ? named->shape["num_hidden_layers"].get<int64_t>() : kLayersIfUnknown,
      matches);
  if (targets.empty()) {
    lora.refuse("module_path",
                fmt::format("{}; it must match the whole of a path such as {}",
                            lora.has("module_path") ? "matches no module" : "missing",
                            "layers/0" + modules[0].foreign.substr(8)));
  }
  for (std::string& target : targets) {
    if (!target.starts_with("layers.")) target.erase(0, target.find('.') + 1);
  }
  native["lora"] = {{"rank", lora.integer("rank", 1)},
                    {"alpha", lora.number("alpha")},
                    {"init", "he"},
                    {"targets", targets}};
  std::vector<ModuleName> sharing = modules;
  std::erase_if(sharing,
                [](const ModuleName& module) { return !module.foreign.ends_with("kv_einsum"); });
  if (!select_modules(sharing, kLayersIfUnknown, matches).empty()) {
    for (const ModuleName& module : sharing)
      native["lora"]["shared_a"].push_back(module.native.substr(module.native.find('.') + 1));
  }
  if (!lora.has("weight_qtype")) {
    lora.list_idle("tile_size", "nothing is quantised without weight_qtype");
    return;
  }
  native["quantize"] = {{"type", lora.word("weight_qtype", {"nf4", "int8"})}, {"modules", targets}};
  if (native["quantize"]["type"] == "nf4" && lora.has("tile_size")) {
    native["quantize"]["block_size"] = lora.integer("tile_size");
  } else if (native["quantize"]["type"] == "nf4" || lora.has("tile_size")) {
    lora.translation().note("{}: hone scales nf4 in blocks, of 64 by default, and int8 by rows",
                            lora.name_of("tile_size"));
  }
}

void add_tokenizer(const Section& model, const Section& tokenizer, Json& config) {
  const std::string path = tokenizer.text("tokenizer_path");
  const bool is_base_value = tokenizer.get("tokenizer_path").strength < 0;
  if (path.empty() || path == model.text("model_id") || path.starts_with("gs://gemma-data/"))
    return;
  if (!is_base_value) {
    config["tokenizer"]["source"] = path;
  } else if (!model.text("model_id").starts_with("google/") &&
             !model.text("model_id").starts_with("gemma")) {
    tokenizer.translation().note(
        "Tunix would use the base file's tokenizer, {0}, whatever the model; hone uses the "
        "model's own unless you give tokenizer_config.tokenizer_path={0}",
        path);
  }
}

}  // namespace

void add_model(const Section& model, const Section& trained, const Section& tokenizer,
               Json& config) {
  Translation& translation = model.translation();
  const std::optional<NamedModel> named = find_named_model(model);
  Json native = Json::object();
  if (translation.overridden("model.source") == nullptr ||
      translation.overridden("model.source")->is_null())
    add_source(model, named, native);
  if (trained.has("lora_config"))
    add_lora(trained.section("lora_config", "lora_config"), named, native);
  config["model"] = native;
  config["seed"] = trained.integer("rng_seed");
  if (model.flag("model_display") || trained.flag("model_display"))
    config["callbacks"] = {"show_model"};
  add_tokenizer(model, tokenizer, config);
}

}  // namespace hone::dialects::tunix
