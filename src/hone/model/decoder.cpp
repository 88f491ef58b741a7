#include "hone/model/decoder.h"

#include <fmt/format.h>

#include <cmath>

namespace hone::model {
namespace {

// Asks a source for each module's tensors. Vectors become fp32; matrices stay as they are stored.
class Builder {
 public:
  Builder(const Architecture& architecture, const WeightSource& weights)
      : architecture_(architecture), weights_(weights) {}

  Tensor table(const std::string& name, int64_t rows, Role role) const {
    return weights_(
        {name + ".weight", {rows, architecture_.hidden_size}, role, architecture_.init_deviation});
  }

  ops::Norm norm(const std::string& name) const {
    const int64_t size = architecture_.hidden_size;
    const bool has_bias = architecture_.norm == ops::NormKind::kLayer;
    return {architecture_.norm, architecture_.norm_eps, vector(name + ".weight", size, Role::kNorm),
            has_bias ? vector(name + ".bias", size, Role::kBias) : Tensor()};
  }

  ops::Linear linear(const std::string& name, int64_t in, int64_t out, bool has_bias,
                     double init_scale = 1) const {
    const bool transposed = architecture_.transposed_weights;
    return {weights_({name + ".weight", transposed ? std::vector{in, out} : std::vector{out, in},
                      Role::kLinear, architecture_.init_deviation * init_scale}),
            has_bias ? vector(name + ".bias", out, Role::kBias) : Tensor(), transposed};
  }

 private:
  Tensor vector(const std::string& name, int64_t size, Role role) const {
    return weights_({name, {size}, role}).to(at::kFloat);
  }

  const Architecture& architecture_;
  const WeightSource& weights_;
};

class ParameterList {
 public:
  void add(const std::string& name, const Tensor& value, Role role) {
    if (value.defined()) parameters_.push_back({name, value, role});
  }

  void add(const std::string& name, const ops::Norm& norm) {
    add(name + ".weight", norm.weight, Role::kNorm);
    add(name + ".bias", norm.bias, Role::kBias);
  }

  void add(const std::string& name, const ops::Linear& layer) {
    add(name + ".weight", layer.weight, Role::kLinear);
    add(name + ".bias", layer.bias, Role::kBias);
    add_adapter(name, layer);
  }

  void add_adapter(const std::string& name, const ops::Linear& layer) {
    if (!layer.adapter) return;
    add(name + ".lora_A.weight", layer.adapter->a, Role::kAdapter);
    add(name + ".lora_B.weight", layer.adapter->b, Role::kAdapter);
  }

  std::vector<Parameter> take() { return std::move(parameters_); }

 private:
  std::vector<Parameter> parameters_;
};

}  // namespace

Decoder::Decoder(Architecture architecture, const WeightSource& weights)
    : architecture_(std::move(architecture)) {
  const Architecture& a = architecture_;
  const ModuleNames& names = a.names;
  const Builder make(a, weights);
  const int64_t queries = a.heads * a.head_size;
  const int64_t keys = a.kv_heads * a.head_size;
  const std::vector<int64_t> attention_widths = names.attention_in.size() == 1
                                                    ? std::vector{queries + 2 * keys}
                                                    : std::vector{queries, keys, keys};
  const double residual_scale = a.scales_residual_init ? 1 / std::sqrt(2 * a.layers) : 1;

  tokens_ = make.table(names.body + names.tokens, a.vocab_size, Role::kEmbedding);
  if (!names.positions.empty()) {
    positions_ = make.table(names.body + names.positions, a.max_positions, Role::kEmbedding);
  }
  for (int64_t index = 0; index < a.layers; ++index) {
    const std::string prefix = layer_prefix(index);
    Layer& layer = layers_.emplace_back();
    layer.attention_norm = make.norm(prefix + names.attention_norm);
    for (size_t i = 0; i < attention_widths.size(); ++i) {
      layer.attention_in.push_back(make.linear(prefix + names.attention_in[i], a.hidden_size,
                                               attention_widths[i], a.attention_bias));
    }
    layer.attention_out = make.linear(prefix + names.attention_out, queries, a.hidden_size,
                                      a.attention_bias, residual_scale);
    layer.mlp_norm = make.norm(prefix + names.mlp_norm);
    for (const std::string& name : names.mlp_in) {
      layer.mlp_in.push_back(make.linear(prefix + name, a.hidden_size, a.mlp_size, a.mlp_bias));
    }
    layer.mlp_out =
        make.linear(prefix + names.mlp_out, a.mlp_size, a.hidden_size, a.mlp_bias, residual_scale);
  }
  final_norm_ = make.norm(names.body + names.final_norm);
  head_.weight = a.tied_head ? tokens_ : make.table(names.head, a.vocab_size, Role::kHead);
}

std::string Decoder::layer_prefix(size_t index) const {
  return fmt::format("{}{}.{}.", architecture_.names.body, architecture_.names.layer, index);
}

std::vector<Parameter> Decoder::parameters() const {
  const ModuleNames& names = architecture_.names;
  ParameterList list;
  list.add(names.body + names.tokens + ".weight", tokens_, Role::kEmbedding);
  list.add(names.body + names.positions + ".weight", positions_, Role::kEmbedding);
  for (size_t index = 0; index < layers_.size(); ++index) {
    const std::string prefix = layer_prefix(index);
    const Layer& layer = layers_[index];
    list.add(prefix + names.attention_norm, layer.attention_norm);
    for (size_t i = 0; i < layer.attention_in.size(); ++i) {
      list.add(prefix + names.attention_in[i], layer.attention_in[i]);
    }
    list.add(prefix + names.attention_out, layer.attention_out);
    list.add(prefix + names.mlp_norm, layer.mlp_norm);
    for (size_t i = 0; i < layer.mlp_in.size(); ++i) {
      list.add(prefix + names.mlp_in[i], layer.mlp_in[i]);
    }
    list.add(prefix + names.mlp_out, layer.mlp_out);
  }
  list.add(names.body + names.final_norm, final_norm_);
  if (!architecture_.tied_head) list.add(names.head + ".weight", head_.weight, Role::kHead);
  list.add_adapter(names.head, head_);
  return list.take();
}

std::vector<Parameter> Decoder::trained_parameters() const {
  std::vector<Parameter> trained = parameters();
  std::erase_if(trained,
                [](const Parameter& parameter) { return !parameter.value.requires_grad(); });
  return trained;
}

std::vector<NamedLinear> Decoder::linears() {
  const ModuleNames& names = architecture_.names;
  std::vector<NamedLinear> all;
  for (size_t index = 0; index < layers_.size(); ++index) {
    const std::string prefix = layer_prefix(index);
    Layer& layer = layers_[index];
    for (size_t i = 0; i < layer.attention_in.size(); ++i) {
      all.push_back({prefix + names.attention_in[i], &layer.attention_in[i]});
    }
    all.push_back({prefix + names.attention_out, &layer.attention_out});
    for (size_t i = 0; i < layer.mlp_in.size(); ++i) {
      all.push_back({prefix + names.mlp_in[i], &layer.mlp_in[i]});
    }
    all.push_back({prefix + names.mlp_out, &layer.mlp_out});
  }
  all.push_back({names.head, &head_});
  return all;
}

void Decoder::untie_head() {
  if (!architecture_.tied_head) return;
  head_.weight = tokens_.detach().clone();
  architecture_.tied_head = false;
  architecture_.config["tie_word_embeddings"] = false;
}

Tensors Decoder::Layer::parameters() const {
  ParameterList list;
  list.add("", attention_norm);
  list.add("", mlp_norm);
  list.add("", attention_out);
  list.add("", mlp_out);
  for (const ops::Linear& layer : attention_in) list.add("", layer);
  for (const ops::Linear& layer : mlp_in) list.add("", layer);
  Tensors values;
  for (const Parameter& parameter : list.take()) values.push_back(parameter.value);
  return values;
}

}  // namespace hone::model
