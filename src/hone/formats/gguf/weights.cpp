#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/formats/gguf/parts.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/families/own_family.h"
#include "hone/ops/host_tensors.h"

namespace hone::formats::gguf {

namespace {

struct Change {
  int64_t pair_rows =
      0;  // Unless 0, the two halves of each head, of this many rows, are interleaved.
  double factor = 1;
};

// llama.cpp has code for each family, and reads only some of the switches from the file.
class ModelWriter {
 public:
  ModelWriter(Writer& writer, const model::Merged& model, Type type)
      : writer_(writer),
        a_(model.architecture),
        weights_(model.weights),
        type_(type),
        family_(a_.model_type) {
    if (family_ == "mistral") family_ = "llama";
    if (family_ == "gemma3_text") family_ = "gemma3";
  }

  void write() {
    refuse_what_differs();
    writer_.set_text("general.architecture", family_);
    const std::map<Type, int> file_types = {
        {Type::kF32, 0}, {Type::kF16, 1}, {Type::kQ8, 7}, {Type::kBF16, 32}};
    writer_.set_count("general.file_type", file_types.at(type_));
    writer_.set_count("general.quantization_version", 2);
    write_sizes();
    if (!a_.ropes.empty()) write_rope(a_.ropes[0]);

    const model::ModuleNames& names = a_.names;
    add_module(names.body, names.tokens, "token_embd");
    add_module(names.body, names.positions, "position_embd");
    for (int64_t layer = 0; layer < a_.layers; ++layer) write_layer(layer);
    add_module(names.body, names.final_norm, "output_norm");
    add_module("", names.head, "output");
  }

 private:
  bool is_gemma() const { return family_.starts_with("gemma"); }
  bool has_own_windows() const { return family_ == "gemma2" || family_ == "gemma3"; }
  bool is_granite() const { return family_.starts_with("granite"); }
  std::string key(const char* name) const { return family_ + "." + name; }

  int64_t window() const {
    return std::ranges::max(a_.layer_kinds, {}, &model::LayerKind::window).window;
  }

  void refuse_what_differs() const {
    const auto refuse_if = [&](bool differs, const char* setting) {
      if (!differs) return;
      throw InputError(
          "--format gguf: llama.cpp cannot run a {} model with this {}; use --format hf",
          a_.model_type, setting);
    };
    refuse_if(family_ == model::kOwnFamily, "set of switches");
    using ops::Activation;
    const bool is_gpt2 = family_ == "gpt2";
    refuse_if(a_.activation != (is_gemma() || is_gpt2 ? Activation::kGeluTanh : Activation::kSilu),
              "activation");
    refuse_if((a_.attention_out_bias || a_.mlp_bias) && family_ != "llama" && !is_gpt2, "bias");
    refuse_if(!a_.tied_head && (family_ == "gemma" || family_ == "gemma2"), "separate head");
    refuse_if(
        a_.heads * a_.head_size != a_.hidden_size && (family_ == "qwen2" || family_ == "phi3"),
        "head_dim");
    refuse_if(is_gpt2 && (a_.attention_scale == 1 || a_.attention_scale_falls_by_layer),
              "scale of attention");
    for (int64_t i = 0; i < a_.layers; ++i) {
      const model::LayerKind& kind = a_.layer_kinds[i];
      const bool slides = (i + 1) % (family_ == "gemma2" ? 2 : 6) != 0;
      refuse_if(has_own_windows() && slides != (kind.window > 0), "order of sliding layers");
      refuse_if(family_ == "smollm3" && kind.rope.has_value() != ((i + 1) % 4 != 0),
                "no_rope_layers");
    }
    for (size_t i = 0; i < a_.ropes.size(); ++i) {
      const model::Rope& rope = a_.ropes[i];
      const bool by_factors = rope.type == "llama3" || rope.type == "longrope";
      refuse_if(rope.has_custom_ramp || (i > 0 && rope.type != "default") ||
                    (by_factors && family_ != "llama" && family_ != "phi3"),
                "RoPE scaling");
    }
  }

  void write_sizes() {
    int64_t positions = a_.max_positions;
    if (!has_own_windows() && window() > 0 && window() + 1 < positions) {
      log::warn(
          "llama.cpp has no sliding window for this family, so the file's context is the window's "
          "{} tokens",
          window());
      positions = window();
    }
    writer_.set_count(key("context_length"), positions);
    writer_.set_count(key("vocab_size"), a_.vocab_size);
    writer_.set_count(key("block_count"), a_.layers);
    writer_.set_count(key("embedding_length"), a_.hidden_size);
    writer_.set_count(key("feed_forward_length"), a_.mlp_size);
    writer_.set_count(key("attention.head_count"), a_.heads);
    writer_.set_count(key("attention.head_count_kv"), a_.kv_heads);
    writer_.set_count(key("attention.key_length"), a_.head_size);
    writer_.set_count(key("attention.value_length"), a_.head_size);
    writer_.set_number(key(a_.norm == ops::NormKind::kRms ? "attention.layer_norm_rms_epsilon"
                                                          : "attention.layer_norm_epsilon"),
                       a_.norm_eps);
    if (has_own_windows() || family_ == "phi3") {
      writer_.set_count(key("attention.sliding_window"), has_own_windows() ? window() : 0);
    }
    if (a_.experts > 0) {
      writer_.set_count(key("expert_count"), a_.experts);
      writer_.set_count(key("expert_used_count"), a_.experts_per_token);
    }
    if (is_granite()) {
      writer_.set_number(key("attention.scale"), a_.attention_scale);
      writer_.set_number(key("embedding_scale"), a_.embedding_scale);
      writer_.set_number(key("residual_scale"), a_.residual_scale);
      writer_.set_number(key("logit_scale"), 1 / a_.logit_scale);
    }
    if (family_ == "gemma2") {
      // It always applies both caps. One this high bends no score that a model reaches.
      const auto cap = [](double stated) { return stated > 0 ? stated : 1e6; };
      writer_.set_number(key("attn_logit_softcapping"), cap(a_.attention_soft_cap));
      writer_.set_number(key("final_logit_softcapping"), cap(a_.logit_soft_cap));
    } else if (a_.logit_soft_cap > 0) {
      writer_.set_number(key("final_logit_softcapping"), a_.logit_soft_cap);
    }
  }

  void write_rope(const model::Rope& rope) {
    writer_.set_count(key("rope.dimension_count"), 2 * std::ssize(rope.frequencies));
    writer_.set_number(key("rope.freq_base"), rope.theta);
    if (a_.ropes.size() > 1) writer_.set_number(key("rope.freq_base_swa"), a_.ropes[1].theta);
    if (rope.type == "linear" || rope.type == "yarn") {
      writer_.set_text(key("rope.scaling.type"), rope.type);
      writer_.set_number(key("rope.scaling.factor"), rope.factor);
    }
    if (rope.type == "yarn" || rope.type == "longrope") {
      writer_.set_count(key("rope.scaling.original_context_length"), rope.trained_positions);
    }
    const auto add_slowing = [&](const char* name, const std::vector<float>& frequencies) {
      const Tensor factors =
          ops::float_tensor(rope.unscaled_frequencies()).div(ops::float_tensor(frequencies));
      writer_.add(name, model::LazyTensor::of(factors), Type::kF32);
    };
    if (rope.type == "llama3") add_slowing("rope_freqs.weight", rope.frequencies);
    if (rope.type == "longrope") {
      writer_.set_number(key("rope.scaling.attn_factor"), rope.amplitude);
      add_slowing("rope_factors_long.weight", rope.long_frequencies);
      add_slowing("rope_factors_short.weight", rope.frequencies);
    }
  }

  // llama.cpp scales Gemma's scores by the head's size, or in the 27B models, which it knows by
  // their depth, by the hidden size over the heads. Any other scale goes into the queries.
  double query_factor() const {
    if (!has_own_windows()) return 1;
    const bool is_largest = a_.layers == (family_ == "gemma2" ? 46 : 62);
    return a_.attention_scale * std::sqrt(is_largest ? a_.hidden_size / a_.heads : a_.head_size);
  }

  void write_layer(int64_t layer) {
    const model::ModuleNames& names = a_.names;
    const std::string from = names.layer_prefix(layer);
    const auto add = [&](const std::string& module, const char* name, const Change& change = {}) {
      add_module(from, module, fmt::format("blk.{}.{}", layer, name), change);
    };
    // For Llama's kind, llama.cpp pairs neighbours in a head, where transformers pairs its halves.
    const bool interleaves = family_ == "llama" || family_ == "smollm3" || is_granite();
    const int64_t pair_rows = interleaves ? a_.head_size / 2 : 0;
    const bool has_query_norm = !names.query_norm.empty();

    add(names.attention_norm, "attn_norm");
    if (names.attention_in.size() == 1) {
      add(names.attention_in[0], "attn_qkv");
    } else {
      add(names.attention_in[0], "attn_q", {pair_rows, has_query_norm ? 1 : query_factor()});
      add(names.attention_in[1], "attn_k", {pair_rows});
      add(names.attention_in[2], "attn_v");
    }
    add(names.query_norm, "attn_q_norm", {.factor = query_factor()});
    add(names.key_norm, "attn_k_norm");
    add(names.attention_out, "attn_output");
    add(names.attention_out_norm, "post_attention_norm");
    add(names.mlp_norm, "ffn_norm");
    if (a_.experts > 0) {
      write_experts(layer);
      return;
    }
    if (names.mlp_in.size() > 1) add(names.mlp_in[0], "ffn_gate");
    add(names.mlp_in.back(), "ffn_up");
    add(names.mlp_out, "ffn_down");
    add(names.mlp_out_norm, "post_ffw_norm");
  }

  void write_experts(int64_t layer) {
    const model::ModuleNames& names = a_.names;
    const std::string from = names.layer_prefix(layer);
    const auto name_of = [&](const char* part) {
      return fmt::format("blk.{}.{}.weight", layer, part);
    };
    const auto stack = [&](const std::string& module) {
      return take_stack(a_, weights_, fmt::format("{}{}.{}", from, names.experts, module),
                        ".weight");
    };
    writer_.add(name_of("ffn_gate_inp"), weights_.at(from + names.router + ".weight"), Type::kF32);
    const model::LazyTensor both = stack(model::kExpertIn);
    for (const int half : {0, 1}) {
      writer_.add(name_of(half == 0 ? "ffn_gate_exps" : "ffn_up_exps"),
                  {{a_.experts, a_.expert_size, a_.hidden_size},
                   both.type,
                   [both, half] { return both.make().chunk(2, 1)[half]; }},
                  type_);
    }
    writer_.add(name_of("ffn_down_exps"), stack(model::kExpertOut), type_);
  }

  void add_module(const std::string& prefix, const std::string& module, const std::string& name,
                  const Change& change = {}) {
    for (const std::string ending : {".weight", ".bias"}) {
      const auto found = weights_.find(fmt::format("{}{}{}", prefix, module, ending));
      if (found == weights_.end()) continue;
      model::LazyTensor tensor = found->second;
      const bool is_matrix = tensor.shape.size() == 2;
      const bool transposes = is_matrix && a_.transposed_weights && name.starts_with("blk.");
      const bool adds_one = a_.norm_adds_one && name.ends_with("_norm");
      if (transposes) std::swap(tensor.shape[0], tensor.shape[1]);
      tensor.make = [=, make = tensor.make] {
        const Tensor source = make().detach();
        Tensor values = transposes ? source.t() : source;
        if (adds_one) values = values.add(1);
        if (change.factor != 1) values = values.to(at::kFloat).mul(change.factor);
        if (change.pair_rows == 0) return values;
        return values.reshape({-1, 2, change.pair_rows, values.numel() / values.size(0)})
            .transpose(1, 2)
            .reshape(values.sizes());
      };
      writer_.add(name + ending, tensor, is_matrix && name != "position_embd" ? type_ : Type::kF32);
    }
  }

  Writer& writer_;
  const model::Architecture& a_;
  model::LazyTensors weights_;
  Type type_;
  std::string family_;  // As llama.cpp names it.
};

}  // namespace

void add_model(Writer& writer, const model::Merged& model, Type type) {
  ModelWriter(writer, model, type).write();
}

}  // namespace hone::formats::gguf
