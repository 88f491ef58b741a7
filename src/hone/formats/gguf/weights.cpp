#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>

#include "hone/base/error.h"
#include "hone/formats/gguf/family.h"
#include "hone/formats/gguf/parts.h"
#include "hone/model/adaptation.h"
#include "hone/model/expert_stacks.h"

namespace hone::formats::gguf {

namespace {

// From a tensor in transformers to llama.cpp's. It must also work on one without storage.
using Change = std::function<Tensor(const Tensor&)>;

// Reads a dimension as [outer, inner, size], and swaps the first two.
Tensor regrouped(const Tensor& x, int64_t dim, int64_t outer, int64_t inner) {
  return x.unflatten(dim, {outer, inner, -1}).transpose(dim, dim + 1).flatten(dim, dim + 2);
}

Change times(double factor) {
  return [factor](const Tensor& x) { return factor == 1 ? x : x.to(at::kFloat).mul(factor); };
}

struct FileTensor {
  std::string name;
  model::LazyTensor tensor;
  std::string source;  // Its name in the model.
  bool is_small;       // llama.cpp reads it only in fp32.
};

// Gives a model's tensors llama.cpp's names and forms.
class Renamer {
 public:
  // An adapter's B has the outputs of its layer first, even where that is `transposed`.
  Renamer(const model::Architecture& architecture, model::LazyTensors weights, bool transposed)
      : a_(architecture), weights_(std::move(weights)), transposed_(transposed), family_(a_) {}

  std::vector<FileTensor> all() {
    const model::ModuleNames& names = a_.names;
    const std::string table = names.body + names.tokens + ".weight";
    if (a_.tied_head && weights_.contains(table) &&
        family_.is({"deepseek2", "gpt-oss", "gptneox", "olmo2", "olmoe", "phi2", "qwen2moe"}))
      weights_[names.head + ".weight"] = weights_.at(table);  // These do not look for a tied one.
    from_ = names.body;
    add(names.tokens, "token_embd");
    add(names.positions, "position_embd");
    add(names.embedding_norm, "token_embd_norm");
    add(model::kLayerTable, "per_layer_token_embd");
    add(model::kLayerProjection, "per_layer_model_proj");
    add(model::kLayerProjectionNorm, "per_layer_proj_norm");
    for (int64_t layer = 0; layer < a_.layers; ++layer) write_layer(layer);
    to_ = "";
    from_ = names.body;
    add(names.final_norm, family_.is({"lfm2"}) ? "token_embd_norm" : "output_norm");
    from_ = "";
    add(names.head, "output");
    require(weights_.empty(), "GGUF has no place for {}",
            weights_.empty() ? "" : weights_.begin()->first);
    return std::move(renamed_);
  }

 private:
  // llama.cpp scales Gemma's scores by the head's size, or in the 27B models, which it knows by
  // their depth, by the hidden size over the heads. Any other scale goes into the queries.
  double query_factor() const {
    if (!family_.is({"gemma2", "gemma3"})) return 1;
    const bool is_largest = a_.layers == (family_.is({"gemma2"}) ? 46 : 62);
    return a_.attention_scale * std::sqrt(is_largest ? a_.hidden_size / a_.heads : a_.head_size);
  }

  void write_layer(int64_t layer) {
    const model::ModuleNames& names = a_.names;
    const model::LayerKind& kind = a_.layer_kinds[layer];
    from_ = names.layer_prefix(layer);
    to_ = fmt::format("blk.{}.", layer);
    const bool has_two_inputs = family_.is({"falcon"}) && !names.mlp_norm.empty();
    const bool is_after_attention = a_.gates_attention || family_.is({"glm4moe", "gpt-oss"});
    add(names.attention_norm, has_two_inputs ? "attn_norm_2" : "attn_norm");
    if (kind.mixer == model::Mixer::kAttention) write_attention(kind);
    if (kind.mixer == model::Mixer::kDeltaNet) write_delta_net();
    for (const auto& [module, name] : kPlainModules) add(module, name);
    add("conv.conv", "shortconv.conv", [](const Tensor& x) { return x.squeeze(1); });
    add(names.attention_out, "attn_output");
    add(names.attention_out_norm, "post_attention_norm");
    const char* mlp_norm = is_after_attention ? "post_attention_norm" : "ffn_norm";
    add(names.mlp_norm, has_two_inputs ? "attn_norm" : mlp_norm);
    if (kind.has_experts) write_experts();
    if (names.mlp_in.size() > 1) add(names.mlp_in[0], "ffn_gate");
    add(names.mlp_in.back(), "ffn_up");
    add(names.mlp_out, "ffn_down");
    add(names.mlp_out_norm, "post_ffw_norm");
    add_tensor("layer_scalar", "layer_output_scale.weight");
  }

  void write_attention(const model::LayerKind& kind) {
    const model::ModuleNames& names = a_.names;
    if (names.attention_in.size() == 1) {
      const auto apart = [groups = kind.kv_heads, size = kind.head_size](const Tensor& x) {
        const Tensor by_group = x.unflatten(0, {groups, -1});
        Tensors parts = by_group.split_with_sizes({by_group.size(1) - 2 * size, size, size}, 1);
        for (Tensor& part : parts) part = part.flatten(0, 1);
        return at::cat(parts);
      };
      add(names.attention_in[0], "attn_qkv", a_.interleaves_heads ? apart : Change());
    } else {
      // For Llama's kind, llama.cpp pairs neighbours in a head, where transformers pairs its
      // halves.
      const auto interleaved = [size = kind.head_size](const Tensor& x) {
        return regrouped(x.unflatten(0, {-1, size}), 1, 2, size / 2).flatten(0, 1);
      };
      const bool interleaves =
          family_.is({"granite", "granitemoe", "llama", "mistral3", "smollm3"});
      const Change plain = times(names.query_norm.empty() ? query_factor() : 1);
      add(names.attention_in[0], "attn_q", interleaves ? interleaved : plain);
      add(names.attention_in[1], "attn_k", interleaves ? interleaved : Change());
      add(names.attention_in[2], "attn_v");
    }
    add(names.query_norm, "attn_q_norm", times(query_factor()));
    add(names.key_norm, "attn_k_norm");
    add_tensor(names.sinks, "attn_sinks.weight");
  }

  // For Qwen3.5, llama.cpp gives the heads of keys to those of values in turn, and not in runs.
  void write_delta_net() {
    const model::DeltaNetSizes sizes = a_.delta_net;
    const int64_t sharers = sizes.value_heads / sizes.key_heads;
    const auto in_turn = [=](int64_t dim, int64_t first = 0) -> Change {
      return [=](const Tensor& x) {
        if (sizes.is_fused) return x;
        return at::cat(
            {x.slice(dim, 0, first), regrouped(x.slice(dim, first), dim, sizes.key_heads, sharers)},
            dim);
      };
    };
    const Change of_values = in_turn(0, 2 * sizes.key_heads * sizes.key_size);
    add("linear_attn.in_proj_qkvz", "ssm_in");
    add("linear_attn.in_proj_ba", "ssm_ba");
    add("linear_attn.in_proj_qkv", "attn_qkv", of_values);
    add("linear_attn.in_proj_z", "attn_gate", in_turn(0));
    add("linear_attn.in_proj_b", "ssm_beta", in_turn(0));
    add("linear_attn.in_proj_a", "ssm_alpha", in_turn(0));
    add("linear_attn.conv1d", "ssm_conv1d",
        [=](const Tensor& x) { return of_values(x.squeeze(1)); });
    add_tensor("linear_attn.dt_bias", "ssm_dt.bias", in_turn(0));
    add_tensor("linear_attn.A_log", "ssm_a",
               [order = in_turn(0)](const Tensor& x) { return order(x).exp().neg(); });
    add("linear_attn.norm", "ssm_norm");
    add("linear_attn.out_proj", "ssm_out", in_turn(1));
  }

  void write_experts() {
    const model::ModuleNames& names = a_.names;
    add(names.router, "ffn_gate_inp");
    add(names.shared_gate, "ffn_gate_inp_shexp", [](const Tensor& x) { return x.flatten(); });
    add_tensor("mlp.gate.e_score_correction_bias", "exp_probs_b.bias");
    add_tensor("router.scale", "ffn_gate_inp.scale");
    add_tensor("router.per_expert_scale", "ffn_down_exps.scale");
    const std::string in = names.experts + "." + model::kExpertIn;
    const std::string out = names.experts + "." + model::kExpertOut;
    for (const std::string& stack : {from_ + in, from_ + out}) {
      const auto first = weights_.lower_bound(from_ + names.experts + ".");
      if (first == weights_.end() || !first->first.starts_with(from_ + names.experts + "."))
        break;  // An adapter has none.
      model::LazyTensor all = take_stack(a_, weights_, stack, ".weight");
      weights_[stack + ".weight"] = std::move(all);
      if (const auto bias = weights_.extract(stack + "_bias"))
        weights_[stack + ".bias"] = bias.mapped();
    }
    add(out, "ffn_down_exps");
    if (family_.is({"gemma4"})) {
      add(in, "ffn_gate_up_exps");
      return;
    }
    const auto half = [alternates = family_.is({"gpt-oss"})](int64_t which) -> Change {
      return [=](const Tensor& x) {
        return alternates ? x.slice(1, which, x.size(1), 2) : x.chunk(2, 1)[which];
      };
    };
    for (const std::string ending : {".weight", ".bias"}) {
      const auto both = weights_.extract(fmt::format("{}{}{}", from_, in, ending));
      if (!both) continue;
      put(both, "ffn_gate_exps" + ending, half(0));
      put(both, "ffn_up_exps" + ending, half(1));
    }
    for (const char* part : {"gate", "up", "down"})
      add(fmt::format("{}.{}_proj", names.shared_expert, part), fmt::format("ffn_{}_shexp", part));
  }

  // A module's weight and bias, if the model has them.
  void add(const std::string& module, const std::string& name, const Change& change = {}) {
    for (const char* ending : {".weight", ".bias"})
      add_tensor(module + ending, name + ending, change);
  }

  void add_tensor(const std::string& own_name, const std::string& name, const Change& change = {}) {
    if (const auto entry = weights_.extract(from_ + own_name)) put(entry, name, change);
  }

  void put(const model::LazyTensors::node_type& entry, const std::string& name,
           const Change& change) {
    const model::LazyTensor& tensor = entry.mapped();
    const bool transposes = tensor.shape.size() == 2 && transposed_ && !to_.empty();
    const bool adds_one =
        a_.norm_adds_one && name.ends_with("_norm.weight") && name != "ssm_norm.weight";
    const auto changed = [=](const Tensor& source) {
      Tensor values = transposes ? source.t() : source;
      if (adds_one) values = values.add(1);
      return change ? change(values) : values;
    };
    const std::vector<int64_t> shape = changed(at::empty(tensor.shape, at::kMeta)).sizes().vec();
    const bool is_small = shape.size() == 1 || name.ends_with(".bias") ||
                          name.find("conv1d") != std::string::npos ||
                          name.starts_with("shortconv.conv") || name.starts_with("ffn_gate_inp") ||
                          name.starts_with("position_embd");
    renamed_.push_back(
        {to_ + name,
         {shape, tensor.type, [changed, make = tensor.make] { return changed(make().detach()); }},
         entry.key(),
         is_small});
  }

  // Those of a layer that need only another name.
  static constexpr std::array<std::pair<const char*, const char*>, 15> kPlainModules = {
      {{"self_attn.q_a_proj", "attn_q_a"},
       {"self_attn.q_a_layernorm", "attn_q_a_norm"},
       {"self_attn.q_b_proj", "attn_q_b"},
       {"self_attn.q_proj", "attn_q"},
       {"self_attn.kv_a_proj_with_mqa", "attn_kv_a_mqa"},
       {"self_attn.kv_a_layernorm", "attn_kv_a_norm"},
       {"self_attn.kv_b_proj", "attn_kv_b"},
       {"conv.in_proj", "shortconv.in_proj"},
       {"conv.out_proj", "shortconv.out_proj"},
       {"per_layer_input_gate", "inp_gate"},
       {"per_layer_projection", "proj"},
       {"post_per_layer_input_norm", "post_norm"},
       {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
       {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
       {"post_feedforward_layernorm_2", "post_ffw_norm_2"}}};

  const model::Architecture& a_;
  model::LazyTensors weights_;  // Those that are not in the file yet.
  bool transposed_;
  std::vector<FileTensor> renamed_;
  Family family_;
  std::string from_, to_;  // What starts the names at hand, in the model and in the file.
};

model::LazyTensor ready(const Tensor& values) {
  return {values.sizes().vec(), values.scalar_type(), [values] { return values; }};
}

[[noreturn]] void refuse_adapter(std::string_view part) {
  throw InputError(
      "--adapter: hone cannot write {} as a GGUF adapter; leave the flag out to export the merged "
      "model",
      part);
}

}  // namespace

void add_model(Writer& writer, const model::Merged& model, const FileType& type) {
  const model::Architecture& a = model.architecture;
  const Family family(a);
  writer.set_text("general.architecture", family.name());
  writer.set_count("general.file_type", type.number);
  writer.set_count("general.quantization_version", 2);
  add_settings(writer, a, family);
  const std::vector<FileTensor> tensors = Renamer(a, model.weights, a.transposed_weights).all();
  std::vector<FileMatrix> matrices;
  for (const FileTensor& it : tensors) {
    if (!it.is_small) matrices.push_back({it.name, it.tensor.shape.back()});
  }
  const std::vector<Type> types = mix_types(matrices, type.type, a, family);
  for (size_t i = 0; const FileTensor& it : tensors)
    writer.add(it.name, it.tensor, it.is_small ? Type::kF32 : types[i++]);
}

// llama.cpp's form of a layer only moves or scales its outputs, so B takes that form and A stays.
void add_adapter(Writer& writer, model::Decoder decoder, Type type) {
  const model::Architecture& a = decoder.architecture();
  model::LazyTensors ups;
  std::map<std::string, Tensor> downs;
  for (const auto& [name, layer] : decoder.adaptable_linears()) {
    if (!layer->adapter) continue;
    const ops::Adapter& adapter = *layer->adapter;
    if (adapter.magnitude) refuse_adapter("DoRA");
    const bool is_special =
        (!a.names.experts.empty() && name.find(a.names.experts + ".") != std::string::npos) ||
        name.ends_with("linear_attn.out_proj") || name.ends_with("kv_b_proj") ||
        name.ends_with("shared_expert_gate") || (a.tied_head && layer == &decoder.head.projection);
    if (is_special) refuse_adapter("the adapter of " + name);
    ups[name + ".weight"] = ready(adapter.b.detach().mul(adapter.scale));
    downs[name + ".weight"] = adapter.a.detach();
  }
  const auto is_adapted = [&](const model::Parameter& it) { return is_adaptation(decoder, it); };
  if (std::ranges::count_if(decoder.parameters(), is_adapted) != 2 * std::ssize(ups))
    refuse_adapter("trained embeddings or modules_to_save");
  writer.set_text("general.architecture", Family(a).name());
  writer.set_text("general.type", "adapter");
  writer.set_text("adapter.type", "lora");
  writer.set_number("adapter.lora.alpha", 0);  // No further scale.
  for (const FileTensor& up : Renamer(a, std::move(ups), /*transposed=*/false).all()) {
    writer.add(up.name + ".lora_a", ready(downs.at(up.source)), type);
    writer.add(up.name + ".lora_b", up.tensor, type);
  }
}

}  // namespace hone::formats::gguf
