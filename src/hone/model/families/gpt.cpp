// The families with layer norms and an MLP without a gate, as in GPT-2.

#include <cmath>

#include "hone/model/families/family_parts.h"

namespace hone::model {

namespace {

// transformers takes each size under its Llama name too.
Architecture read_gpt_sizes(JsonKeys& keys, const Defaults& defaults) {
  Architecture a;
  a.vocab_size = keys.size("vocab_size", defaults.vocab_size);
  a.max_positions =
      keys.size("max_position_embeddings", keys.size("n_positions", defaults.max_positions));
  a.hidden_size =
      keys.size("n_embed", keys.size("hidden_size", keys.size("n_embd", defaults.hidden_size)));
  a.mlp_size = keys.size("n_inner", 4 * a.hidden_size);
  a.layers = keys.size("num_hidden_layers", keys.size("n_layer", defaults.layers, kMostLayers),
                       kMostLayers);
  a.heads = a.kv_heads = keys.size("num_attention_heads", keys.size("n_head", defaults.heads));
  require_multiple(keys, "n_head", a.heads, "n_embd", a.hidden_size);
  a.head_size = a.hidden_size / a.heads;
  a.attention_scale = 1 / std::sqrt(a.head_size);
  read_layer_norm(keys, "layer_norm_epsilon", a);
  a.gated_mlp = false;
  a.layer_kinds.resize(a.layers);
  a.tied_head = keys.flag("tie_word_embeddings", defaults.tied_head);
  return a;
}

void read_gpt_dropout(JsonKeys& keys, double fallback, Architecture& a) {
  a.dropout = {read_rate(keys, "embd_pdrop", fallback), read_rate(keys, "resid_pdrop", fallback),
               read_rate(keys, "attn_pdrop", fallback)};
}

void set_biases(bool of_attention, bool of_mlp, Architecture& a) {
  a.attention_bias = a.attention_out_bias = of_attention;
  a.mlp_bias = of_mlp;
}

void turn_all_layers(Rope rope, Architecture& a) {
  add_rope(std::move(rope), a);
  a.layer_kinds.assign(a.layers, {.rope = 0});
}

Architecture read_gpt2(JsonKeys& keys) {
  Architecture a = read_gpt_sizes(keys, {50257, 1024, 768, 0, 12, 12, 0, 0, 0, true});
  a.names = {.body = "transformer.",
             .tokens = "wte",
             .positions = "wpe",
             .final_norm = "ln_f",
             .layer = "h",
             .attention_norm = "ln_1",
             .attention_out = "attn.c_proj",
             .mlp_norm = "ln_2",
             .mlp_out = "mlp.c_proj",
             .attention_in = {"attn.c_attn"},
             .mlp_in = {"mlp.c_fc"}};
  a.activation = read_activation(keys, "activation_function", "gelu_new");
  if (!keys.flag("scale_attn_weights", true)) a.attention_scale = 1;
  a.attention_scale_falls_by_layer = keys.flag("scale_attn_by_inverse_layer_idx", false);
  set_biases(true, true, a);
  a.transposed_weights = a.scales_residual_init = true;
  read_gpt_dropout(keys, 0.1, a);
  if (keys.flag("add_cross_attention", false)) {
    keys.refuse("add_cross_attention", "cross-attention is not supported; use a plain decoder");
  }
  keys.skip({"n_ctx", "reorder_and_upcast_attn", "summary_activation", "summary_first_dropout",
             "summary_proj_to_labels", "summary_type", "summary_use_proj"});
  return a;
}

Architecture read_gptj(JsonKeys& keys) {
  Architecture a = read_gpt_sizes(keys, {50400, 2048, 4096, 0, 28, 16, 0, 0});
  a.names = {.body = "transformer.",
             .tokens = "wte",
             .final_norm = "ln_f",
             .layer = "h",
             .attention_norm = "ln_1",
             .attention_out = "attn.out_proj",
             .mlp_out = "mlp.fc_out",
             .attention_in = {"attn.q_proj", "attn.k_proj", "attn.v_proj"},
             .mlp_in = {"mlp.fc_in"}};
  a.activation = read_activation(keys, "activation_function", "gelu_new");
  a.mlp_bias = a.head_bias = a.is_parallel = a.rotates_neighbours = true;
  read_gpt_dropout(keys, 0, a);
  const int64_t turned = keys.size("rotary_dim", 64);
  if (turned > a.head_size || turned % 2 != 0)
    keys.refuse("rotary_dim", "use an even number that is at most the size of a head");
  JsonKeys none(Json::object(), "");
  turn_all_layers(read_rope(none, {turned, a.max_positions}), a);
  a.ropes[0].head_size = a.head_size;
  keys.skip({"rotary", "gradient_checkpointing", "scale_attn_weights"});
  return a;
}

// Those of BLOOM and Falcon.
ModuleNames megatron_names() {
  return {.body = "transformer.",
          .tokens = "word_embeddings",
          .final_norm = "ln_f",
          .layer = "h",
          .attention_norm = "input_layernorm",
          .attention_out = "self_attention.dense",
          .mlp_norm = "post_attention_layernorm",
          .mlp_out = "mlp.dense_4h_to_h",
          .attention_in = {"self_attention.query_key_value"},
          .mlp_in = {"mlp.dense_h_to_4h"}};
}

Architecture read_bloom(JsonKeys& keys) {
  Architecture a =
      read_gpt_sizes(keys, {250880, keys.size("seq_length", 2048), 64, 0, 2, 8, 0, 0, 0, true});
  a.names = megatron_names();
  a.names.embedding_norm = "word_embeddings_layernorm";
  a.activation = ops::Activation::kGeluTanh;
  set_biases(true, true, a);
  a.has_alibi = a.interleaves_heads = true;
  a.dropout = {0, read_rate(keys, "hidden_dropout", 0), read_rate(keys, "attention_dropout", 0)};
  refuse_switch(keys, "apply_residual_connection_post_layernorm", "a residual from after the norm");
  keys.skip({"pretraining_tp", "slow_but_exact"});
  return a;
}

Architecture read_falcon(JsonKeys& keys) {
  Architecture a = read_gpt_sizes(keys, {65024, 2048, 4544, 0, 32, 71, 0, 0, 0, true});
  a.names = megatron_names();
  a.mlp_size = keys.size("ffn_hidden_size", 4 * a.hidden_size);
  a.activation = read_activation(keys, "activation", "gelu");
  set_biases(keys.flag("bias", false), keys.flag("bias", false), a);
  a.interleaves_heads = true;
  const bool is_new = keys.flag("new_decoder_architecture", false);
  const int64_t stated = keys.size("num_kv_heads", a.heads);
  if (keys.flag("multi_query", true)) a.kv_heads = 1;
  if (is_new) a.kv_heads = stated;
  require_multiple(keys, "num_kv_heads", a.kv_heads, "num_attention_heads", a.heads);
  a.is_parallel = keys.flag("parallel_attn", true);
  if (is_new && !a.is_parallel)
    keys.refuse("parallel_attn", "new_decoder_architecture needs it; set it to true");
  if (a.is_parallel) a.names.mlp_norm = "";
  if (keys.size("num_ln_in_parallel_attn", 2, 2) == 2 && is_new) {
    a.names.attention_norm = "ln_attn";
    a.names.mlp_norm = "ln_mlp";
  }
  refuse_switch(keys, "alibi", "Falcon's own ALiBi, which is rounded to bf16");
  refuse_switch(keys, "hidden_dropout", "one dropout for both branches");
  refuse_switch(keys, "attention_dropout", "one dropout for both branches");
  turn_all_layers(read_rope(keys, {a.head_size, a.max_positions}), a);
  return a;
}

Architecture read_neox(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {50432, 2048, 6144, 24576, 44, 64, 0, 0});
  a.names = {.body = "gpt_neox.",
             .tokens = "embed_in",
             .final_norm = "final_layer_norm",
             .layer = "layers",
             .attention_norm = "input_layernorm",
             .attention_out = "attention.dense",
             .mlp_norm = "post_attention_layernorm",
             .mlp_out = "mlp.dense_4h_to_h",
             .attention_in = {"attention.query_key_value"},
             .mlp_in = {"mlp.dense_h_to_4h"}};
  a.stored.renames = {{"lm_head.", "embed_out."}};
  a.padding_id = -1;
  read_layer_norm(keys, "layer_norm_eps", a);
  a.activation = read_activation(keys, "hidden_act", "gelu");
  set_biases(keys.flag("attention_bias", true), true, a);
  a.gated_mlp = false;
  a.interleaves_heads = true;
  a.is_parallel = keys.flag("use_parallel_residual", true);
  a.dropout.embedding = a.dropout.residual = read_rate(keys, "hidden_dropout", 0);
  const double turned = keys.number("rotary_pct", 0.25);
  if (turned == 0) keys.refuse("rotary_pct", "give a number above 0");
  add_rope(
      read_rope(keys, {a.head_size, a.max_positions, keys.number("rotary_emb_base", 1e4), turned}),
      a);
  keys.skip({"classifier_dropout"});
  return a;
}

Architecture read_phi(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {51200, 2048, 2048, 8192, 24, 32, 0, 0});
  ModuleNames& names = a.names;
  names.final_norm = "final_layernorm";
  names.attention_out = "self_attn.dense";
  names.mlp_norm = "";
  names.mlp_in = {"mlp.fc1"};
  names.mlp_out = "mlp.fc2";
  if (keys.flag("qk_layernorm", false)) {
    names.query_norm = "self_attn.q_layernorm";
    names.key_norm = "self_attn.k_layernorm";
  }
  read_layer_norm(keys, "layer_norm_eps", a);
  a.activation = read_activation(keys, "hidden_act", "gelu_new");
  set_biases(true, true, a);
  a.gated_mlp = false;
  a.is_parallel = a.head_bias = true;
  a.dropout.embedding = read_rate(keys, "embd_pdrop", 0);
  a.dropout.residual = read_rate(keys, "resid_pdrop", 0);
  add_rope(read_rope(keys, {a.head_size, a.max_positions, 1e4, 0.5}), a);
  return a;
}

Architecture read_starcoder2(JsonKeys& keys) {
  Architecture a = read_sizes(keys, {49152, 4096, 3072, 12288, 30, 24, 2, 0, 0, true});
  a.names.mlp_in = {"mlp.c_fc"};
  a.names.mlp_out = "mlp.c_proj";
  read_layer_norm(keys, "norm_epsilon", a);
  a.activation = read_activation(keys, "hidden_act", "gelu_pytorch_tanh");
  set_biases(keys.flag("use_bias", true), keys.flag("use_bias", true), a);
  a.gated_mlp = false;
  a.init_deviation = 0.018042;
  a.dropout.embedding = read_rate(keys, "embedding_dropout", 0);
  a.dropout.residual = read_rate(keys, "residual_dropout", 0);
  add_rope(read_rope(keys, {a.head_size, a.max_positions}), a);
  a.layer_kinds.assign(a.layers, {read_window(keys, 0), 0});
  keys.skip({"mlp_type", "norm_type"});
  return a;
}

}  // namespace

std::vector<Family> gpt_families() {
  return {
      {"bloom", "BloomForCausalLM", read_bloom},
      {"falcon", "FalconForCausalLM", read_falcon},
      {"gpt2", "GPT2LMHeadModel", read_gpt2},
      {"gpt_neox", "GPTNeoXForCausalLM", read_neox},
      {"gptj", "GPTJForCausalLM", read_gptj},
      {"phi", "PhiForCausalLM", read_phi},
      {"starcoder2", "Starcoder2ForCausalLM", read_starcoder2},
  };
}

}  // namespace hone::model
