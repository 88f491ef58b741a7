#include "hone/config/text_file.h"
#include "hone/dialects/maxtext/parts.h"
#include "hone/dialects/modules.h"

namespace hone::dialects::maxtext {
namespace {

// By default MaxText adapts all of these.
std::vector<ModuleName> linear_modules(const Json& architecture) {
  std::vector<ModuleName> modules = {{"self_attention/query", "self_attn.q_proj"},
                                     {"self_attention/key", "self_attn.k_proj"},
                                     {"self_attention/value", "self_attn.v_proj"},
                                     {"self_attention/out", "self_attn.o_proj"}};
  if (!architecture.contains("num_experts")) {
    modules.insert(
        modules.end(),
        {{"mlp/wi_0", "mlp.gate_proj"}, {"mlp/wi_1", "mlp.up_proj"}, {"mlp/wo", "mlp.down_proj"}});
  }
  for (ModuleName& module : modules) module.foreign.insert(0, "decoder/layers/");
  return modules;
}

}  // namespace

Json read_start(const Section& keys, const Json& architecture,
                const std::optional<fs::path>& resumed) {
  if (keys.has("load_parameters_path")) {
    const std::string path = expand_home(keys.text("load_parameters_path"));
    // A run that has a checkpoint of its own goes on without the one that it began with.
    std::error_code absent;
    const bool is_outlived = !fs::exists(path, absent) && is_named_like_orbax(path) && resumed &&
                             fs::exists(*resumed / "checkpoints", absent);
    if (is_orbax(path) || is_outlived) {
      require_usual(keys, "param_scan_axis");
      return {{"architecture", architecture}, {"weights", path}};
    }
    if (holds_weights(path)) return {{"source", path}};
    keys.refuse("load_parameters_path",
                "no model is there; name a step of an Orbax checkpoint, such as "
                "RUN/checkpoints/1000/items, a folder of safetensors or a run of hone's");
  }
  keys.list_idle("param_scan_axis", "only an Orbax checkpoint depends on it");
  if (!keys.flag("convert_checkpoint_if_possible")) return {{"architecture", architecture}};
  const std::string id = hub_id_of(keys.text("model_name"));
  if (id.empty()) {
    keys.refuse("model_name",
                "MaxText knows no weights on the hub for it; name such a model, as in "
                "qwen3-0.6b, or set load_parameters_path");
  }
  return {{"source", id}, {"shape", architecture}};
}

void add_lora(const Section& keys, const Json& architecture, Json& model) {
  const Section lora = keys.section("lora", "lora");
  if (!lora.flag("enable_lora")) {
    for (const char* key :
         {"lora_rank", "lora_alpha", "lora_module_path", "lora_weight_qtype", "lora_tile_size"})
      lora.list_idle(key, "enable_lora is off");
    return;
  }
  if (architecture["model_type"] != "hone" || architecture.contains("gated_mlp"))
    lora.refuse("enable_lora", "hone does not convert it for this block; use model.lora");
  const NameTest all = [](const std::string& /*name*/) { return true; };
  Names targets = select_modules(
      linear_modules(architecture), 1,
      lora.has("lora_module_path") ? regex_test(lora, "lora_module_path", /*whole=*/true) : all);
  if (targets.empty()) {
    lora.refuse("lora_module_path",
                "matches no module; they have paths such as decoder/layers/self_attention/query");
  }
  for (std::string& target : targets) target.erase(0, target.find('.') + 1);
  model["lora"] = {{"rank", lora.integer("lora_rank", 1)},
                   {"alpha", lora.number("lora_alpha", 1e-9)},
                   {"init", "he"},
                   {"targets", targets}};
  if (architecture.contains("num_experts")) model["lora"]["experts"] = false;
  if (lora.has("lora_weight_qtype"))
    model["quantize"] = {{"type", lora.word("lora_weight_qtype", {"nf4", "int8"})},
                         {"modules", targets}};
  if (model.contains("quantize") && model["quantize"]["type"] == "nf4" &&
      lora.has("lora_tile_size")) {
    model["quantize"]["block_size"] = lora.integer("lora_tile_size");
  } else {
    lora.list_idle("lora_tile_size", "only nf4 is scaled in blocks");
  }
}

void add_dpo(const Section& keys, Json& config) {
  if (keys.flag("use_sft")) keys.refuse("use_sft", "use_dpo is set too; turn one of them off");
  const Section dpo = keys.section("dpo", "dpo");
  if (dpo.word("algo", {"dpo", "orpo"}) == "orpo") {
    config["dpo"] = {{"loss", "orpo"}, {"beta", dpo.number("orpo_lambda")}};
    for (const char* key : {"dpo_beta", "dpo_label_smoothing"}) dpo.list_idle(key, "algo is orpo");
  } else {
    config["dpo"] = {{"beta", dpo.number("dpo_beta")},
                     {"label_smoothing", dpo.number("dpo_label_smoothing")}};
    dpo.list_idle("orpo_lambda", "algo is dpo");
  }
  if (config["data"].value("pack", false))
    keys.refuse("packing", "DPO does not pack; set it to false");
  config["data"].erase("score_last");
  keys.translation().note(
      "dpo.max_prompt_length: hone cuts a pair only at max_target_length, while MaxText gives the "
      "prompt and the answers fixed parts of it");
  if (!config["model"].contains("source") && !config["model"].contains("weights")) {
    keys.translation().note(
        "load_parameters_path: there is none, so DPO starts from random weights, as in MaxText");
  }
}

void add_distillation(const Section& own, Node teacher, Json& config) {
  Translation& translation = own.translation();
  config["distill"] = {{"alpha", own.number("distill_alpha", 1e-9)},
                       {"temperature", own.number("distill_temperature")}};
  if (translation.overridden("distill.teacher") != nullptr) return;
  take_section(translation, teacher, kDistillationTable);
  const Section keys(translation, std::move(teacher), "", kTable);
  if (!keys.has("load_parameters_path")) {
    own.refuse("teacher_overrides",
               "has no load_parameters_path; name the teacher's checkpoint there, or a model in "
               "distill.teacher");
  }
  const Json start = read_start(keys, architecture_of(keys), std::nullopt);
  config["distill"]["teacher"] = start.contains("source") ? start["source"] : start["weights"];
  if (start.contains("architecture")) config["distill"]["architecture"] = start["architecture"];
}

}  // namespace hone::dialects::maxtext
