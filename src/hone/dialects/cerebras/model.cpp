#include <nlohmann/json.hpp>

#include <cmath>
#include <numbers>

#include "hone/base/error.h"
#include "hone/base/strings.h"
#include "hone/dialects/cerebras/parts.h"

namespace hone::dialects::cerebras {
namespace {

// GPT-J and Falcon are a class of their own, whose MLP reads the layer's input.
bool is_parallel(const Node& name) {
  return lowercase(name.text) == "gptj" || lowercase(name.text) == "falcon";
}

// How many times wider than muP's base model, or 1.
double widening(const Section& model, const char* size, const char* base) {
  return model.has(base) ? model.number(size, 1) / model.number(base, 1) : 1;
}

Json read_initializer(const Section& model, const char* key, const Json& otherwise) {
  if (!model.has(key)) return otherwise;
  const Node& spec = model.get(key);
  const Node* name = spec.is_map() ? spec.find("name") : &spec;
  if (name == nullptr) model.refuse(key, "has no name; add one, such as truncated_normal");
  const Section options =
      NamedClass{name->text, spec.is_map() ? spec : Node{.origin = spec.origin}, model.name_of(key)}
          .open(model.translation(), "initializer");
  const std::string kind = lowercase(name->text);
  if (kind == "normal") return {{"std", options.number("std")}};
  if (kind != "truncated_normal" && kind != "uniform") {
    return {{"distribution", kind.substr(kind.find('_') + 1)},
            {"std", options.number("gain")},
            {"per", "fan_avg"}};
  }
  const double deviation = kind == "uniform" ? 0 : options.number("std", 1e-30);
  const double top = options.has("b") ? options.number("b") : 2 * deviation;
  const double bottom = options.has("a") ? options.number("a", -1e9) : -2 * deviation;
  if (std::abs(top + bottom) > 1e-6 * top)
    options.refuse("a", "hone supports only a = -b; set it so");
  if (kind == "uniform") return {{"distribution", kind}, {"std", top / std::numbers::sqrt3}};
  Json truncated = {{"distribution", kind}, {"std", deviation}};
  if (std::abs(top / deviation - 2) > 1e-9) truncated["cut"] = top / deviation;
  return truncated;
}

Json read_initializers(const Section& model, const Section& moe) {
  const auto narrowed = [](Json initializer, double by) {
    initializer["std"] = initializer["std"].get<double>() / std::sqrt(by);
    return initializer;
  };
  const Json usual = {{"distribution", "truncated_normal"},
                      {"std", model.number("initializer_range")}};
  const Json inner = read_initializer(model, "initializer",
                                      read_initializer(model, "attention_initializer", usual));
  const double depth = 2 * model.number("num_hidden_layers", 1);
  const double wider = widening(model, "hidden_size", "mup_base_hidden_size");
  const bool is_gptj = is_parallel(model.get("name"));
  Json attention_out =
      read_initializer(model, "output_layer_initializer", is_gptj ? usual : Json());
  const Json mlp_in = read_initializer(model, "ffn_initializer", is_gptj ? attention_out : inner);
  Json mlp_out;
  if (model.has("mup_base_hidden_size")) {
    mlp_out = narrowed(
        read_initializer(model, "ffn_output_layer_initializer", is_gptj ? attention_out : usual),
        depth * widening(model, "filter_size", "mup_base_filter_size"));
    attention_out = narrowed(attention_out.is_null() ? usual : attention_out, depth * wider);
  } else {
    if (attention_out.is_null() && !model.has("initializer"))
      attention_out = narrowed(usual, depth);
    mlp_out = read_initializer(model, "ffn_output_layer_initializer", attention_out);
  }
  Json all = {{"default", narrowed(inner, wider)},
              {"embedding", read_initializer(model, "embedding_initializer", usual)},
              {"attention_out", attention_out},
              {"mlp_in", narrowed(mlp_in, wider)},
              {"mlp_out", mlp_out.is_null() ? mlp_in : mlp_out},
              {"head", {{"std", model.number("initializer_range")}}}};
  if (moe.integer("num_experts") > 1) {
    all["router"] = model.has("initializer") && !is_gptj
                        ? inner
                        : read_initializer(moe, "gate_initializer", usual);
  }
  return all;
}

void add_rotation(const Section& model, int64_t head_size, Json& a) {
  const int64_t turned = model.has("rotary_dim")
                             ? model.integer("rotary_dim", 2)
                             : model.integer("hidden_size") / model.integer("num_heads", 1) / 4;
  if (turned > head_size || turned % 2 != 0 || turned == 0) {
    model.refuse(
        "rotary_dim",
        fmt::format("is {}; use an even number from 2 to the head's size, {}", turned, head_size));
  }
  a["rope_theta"] = model.number("rope_theta", 1);
  a["rope_interleaved"] = true;
  if (turned < head_size) a["partial_rotary_factor"] = static_cast<double>(turned) / head_size;
  if (model.is_usual("pos_scaling_factor")) return;
  const std::string type = model.word("pos_scaling_type", {"linear", "llama3"});
  a["rope_scaling"] = {{"rope_type", type}, {"factor", model.number("pos_scaling_factor")}};
  if (type == "linear") return;
  const Section extra = model.section("pos_scaling_extra_args", "pos_scaling_extra_args");
  for (const char* key : {"low_freq_factor", "high_freq_factor"})
    a["rope_scaling"][key] = extra.number(key);
  const char* trained = "original_max_position_embeddings";
  a["rope_scaling"][trained] = extra.integer(trained, 1);
}

void add_attention(const Section& model, Json& a) {
  const int64_t heads = model.integer("num_heads", 1);
  const char* inner = model.has("attention_inner_dim") ? "attention_inner_dim" : "hidden_size";
  if (model.integer(inner, 1) % heads != 0)
    model.refuse("num_heads", fmt::format("does not divide {}; change one of them", inner));
  const int64_t head_size = model.integer(inner) / heads;
  a["num_attention_heads"] = heads;
  if (model.word("attention_module", {"aiayn_attention", "multiquery_attention"}) ==
      "multiquery_attention") {
    a["num_key_value_heads"] = model.section("extra_attention_params", "extra_attention_params")
                                   .integer("num_kv_groups", 1);
  }
  if (model.has("attention_inner_dim")) a["head_dim"] = head_size;
  a["attention_bias"] = model.flag("use_projection_bias_in_attention");
  a["attention_out_bias"] = model.flag("use_ffn_bias_in_attention");

  const bool by_size = model.has("scale_qk_dot_by_d") ? model.flag("scale_qk_dot_by_d")
                                                      : model.has("mup_base_hidden_size");
  const bool is_scaled =
      model.word("attention_type", {"scaled_dot_product", "dot_product"}) != "dot_product";
  if (by_size || !is_scaled)
    a["attention_scale_power"] = (by_size ? 0.5 : 0) + (is_scaled ? 0.5 : 0);
  if (!model.is_usual("attention_logits_alpha"))
    a["attention_multiplier"] = model.number("attention_logits_alpha");
  if (model.flag("scale_qk_dot_by_layer_idx")) a["scale_attn_by_inverse_layer_idx"] = true;
  if (model.has("attention_logit_softcapping"))
    a["attn_logit_softcapping"] = model.number("attention_logit_softcapping");
  const bool alternates = model.flag("sliding_window_every_other_decoder_layer");
  if (alternates || model.has("attention_sliding_window_length"))
    a["sliding_window"] = model.integer("attention_sliding_window_length", 1);
  if (alternates) {
    const std::string first = model.word("sliding_window_every_other_decoder_layer_pattern",
                                         {"full_attention_first", "sliding_window_first"});
    a["window_pattern"] = first == "full_attention_first" ? "GL" : "LG";
  }
  a["positions"] = model.get("position_embedding_type").is_null()
                       ? "none"
                       : model.word("position_embedding_type", {"learned", "rotary", "alibi"});
  if (a["positions"] == "alibi" && !model.is_usual("pos_scaling_factor"))
    model.refuse("pos_scaling_factor", "hone does not stretch ALiBi; set it to 1");
  if (a["positions"] == "rotary") add_rotation(model, head_size, a);
}

void add_blocks(const Section& model, Json& a) {
  a["norm"] = model.word("norm_type", {"layernorm", "rmsnorm"}) == "rmsnorm" ? "rms" : "layer";
  a["norm_eps"] = model.number("layer_norm_epsilon");
  if (model.flag("norm_first_sandwich"))
    a.update({{"norm_after_attention", true}, {"norm_after_mlp", true}});
  std::string activation = model.word("nonlinearity", {"gelu", "gelu_new", "gelu_fast", "relu",
                                                       "silu", "swiglu", "geglu", "reglu"});
  a["gated_mlp"] = activation.ends_with("glu");
  if (activation.ends_with("glu"))
    activation = activation == "swiglu" ? "silu" : activation.substr(0, 2) + "lu";
  a["hidden_act"] = activation;
  a["mlp_bias"] = model.flag("use_ffn_bias");
  if (is_parallel(model.get("name"))) {
    a["parallel_block"] = model.flag("use_untied_layer_norm") ? "two_norms" : "one_norm";
  } else if (model.flag("use_untied_layer_norm")) {
    model.refuse("use_untied_layer_norm", "only gptj and falcon have it; remove it");
  }
}

void add_experts(const Section& moe, Json& a, Json& config) {
  const int64_t shared = moe.has("num_shared_experts") ? moe.integer("num_shared_experts") : 0;
  if (moe.integer("num_experts") <= 1) {
    if (shared > 0) moe.refuse("num_experts", "hone needs two routed experts or more; raise it");
    return;
  }
  if (a["gated_mlp"] != true)
    moe.refuse("num_experts", "hone's experts have a gate; use a nonlinearity such as swiglu");
  if (shared > 1 && a["mlp_bias"] == true)
    moe.refuse("num_shared_experts", "with use_ffn_bias, hone supports only one; lower it");
  a["num_experts"] = moe.integer("num_experts");
  a["num_experts_per_tok"] = moe.integer("top_k", 1);
  if (shared > 0)
    a["shared_expert_intermediate_size"] = shared * a["intermediate_size"].get<int64_t>();
  if (!moe.flag("expert_weighting_normalization")) {
    a["norm_topk_prob"] = false;
    moe.list_idle("null_expert_bias", "only expert_weighting_normalization reads it");
  } else if (moe.has("null_expert_bias") && moe.number("null_expert_bias") > 0) {
    a["null_expert_bias"] = moe.number("null_expert_bias");
  }
  config["train"]["balance_loss"] = moe.number("load_balancing_loss_coef");
  if (moe.number("load_balancing_loss_coef") == 0) return;
  moe.translation().note(
      "{}: hone balances the experts over all tokens of a step, and Cerebras over the scored ones "
      "of each row",
      moe.name_of("load_balancing_loss_coef"));
}

void add_ends(const Section& model, Json& a) {
  if (model.has("embeddings_scale") && !model.is_usual("embeddings_scale"))
    a.update(
        {{"embedding_multiplier", model.number("embeddings_scale")}, {"scale_positions", true}});
  if (model.flag("embedding_layer_norm")) a["embedding_norm"] = true;
  a["tie_word_embeddings"] = model.flag("share_embedding_weights");
  double scale = model.has("output_logits_scale") ? model.number("output_logits_scale") : 1;
  if (model.has("mup_base_hidden_size")) {
    scale = (model.has("output_logits_alpha") ? model.number("output_logits_alpha") : 1) /
            std::pow(widening(model, "hidden_size", "mup_base_hidden_size"),
                     model.flag("scale_output_logits_by_d") ? 1 : 0.5);
  } else {
    model.list_idle("output_logits_alpha", "only muP reads it");
  }
  if (scale != 1) a["logit_multiplier"] = scale;
  if (model.flag("use_bias_in_output")) {
    a["lm_head_bias"] = true;
    if (scale != 1) {
      model.translation().note(
          "{}: hone scales the logits before it adds this bias, and Cerebras after",
          model.name_of("use_bias_in_output"));
    }
  }
  if (model.has("final_logit_softcapping"))
    a["final_logit_softcapping"] = model.number("final_logit_softcapping");
}

void add_dropout(const Section& model, Json& config) {
  const double rate =
      model.number(model.has("residual_dropout_rate") ? "residual_dropout_rate" : "dropout_rate");
  if (rate > 0) config["model"]["dropout"] = rate;
  for (const char* key : {"embedding_dropout_rate", "embd_pdrop"}) {
    if (model.has(key) && model.number(key) != rate)
      model.translation().note("{}: hone's embeddings have the layers' dropout_rate, {}",
                               model.name_of(key), rate);
  }
  const char* key = "attention_dropout_rate";
  if ((model.has(key) ? model.number(key) : rate) > 0)
    model.translation().note(
        "{}: model.dropout does not reach attention weights, so this is not applied",
        model.name_of(key));
}

}  // namespace

Section open_model(const Section& init) {
  Node model = init.get("model");
  if (const Node* name = model.find("name"); name != nullptr && is_parallel(*name)) {
    Node defaults = node_of({{"position_embedding_type", "rotary"},
                             {"use_ffn_bias", false},
                             {"scale_qk_dot_by_d", false}},
                            model.origin);
    defaults.merge(std::move(model));
    model = std::move(defaults);
  }
  return {init.translation(), std::move(model), init.name_of("model."), "model"};
}

void add_model(const Section& model, Json& config) {
  if (model.has("moe") && model.has("moe_params"))
    model.refuse("moe", "moe_params is set too; keep one");
  const Section moe = model.section(model.has("moe") ? "moe" : "moe_params", "moe");
  if (model.has("mup_base_hidden_size") != model.has("mup_base_filter_size"))
    model.refuse("", "muP needs both mup_base_hidden_size and mup_base_filter_size; add the other");
  Json a = {{"model_type", "hone"}};
  for (const char* key :
       {"vocab_size", "max_position_embeddings", "hidden_size", "num_hidden_layers"})
    a[key] = model.integer(key, 1);
  a["intermediate_size"] = model.integer("filter_size", 1);
  add_attention(model, a);
  add_blocks(model, a);
  add_ends(model, a);
  add_experts(moe, a, config);
  a["init"] = read_initializers(model, moe);
  config["model"]["architecture"] = a;
  add_dropout(model, config);
  if (model.word("loss_scaling", {"num_tokens", "batch_size"}) == "batch_size") {
    config["train"]["loss_reduction"] = "row_sum";
    config["train"]["loss_weight"] = model.number("loss_weight");
  } else if (!model.is_usual("loss_weight")) {
    model.list_idle("loss_weight", "only loss_scaling: batch_size reads it");
  }
}

std::vector<ModuleName> linear_modules(const Json& architecture, const std::string& ending) {
  if (architecture.contains("num_experts")) {
    throw InputError(
        "model.moe: hone does not convert LoRA or sparsity for a model with experts; use its own "
        "keys, model.lora and sparsity");
  }
  std::vector<ModuleName> modules = {{"self_attn.proj_q_dense_layer", "self_attn.q_proj"},
                                     {"self_attn.proj_k_dense_layer", "self_attn.k_proj"},
                                     {"self_attn.proj_v_dense_layer", "self_attn.v_proj"},
                                     {"self_attn.proj_output_dense_layer", "self_attn.o_proj"},
                                     {"ffn.ffn.0.linear_layer", "mlp.up_proj"},
                                     {"ffn.ffn.1.linear_layer", "mlp.down_proj"}};
  if (architecture["gated_mlp"] == true)
    modules.push_back({"ffn.ffn.0.linear_layer_for_glu", "mlp.gate_proj"});
  for (ModuleName& module : modules)
    module.foreign = "model.transformer_decoder.layers.#." + module.foreign + ending;
  return modules;
}

}  // namespace hone::dialects::cerebras
