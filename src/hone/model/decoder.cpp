#include "hone/model/decoder.h"

#include <algorithm>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::model {
namespace {

Tensor with_rows(const Tensor& table, int64_t rows) {
  if (rows < table.size(0)) return table.narrow(0, 0, rows);
  std::vector<int64_t> shape = table.sizes().vec();
  shape[0] = rows;
  Tensor grown = table.new_empty(shape);
  grown.narrow(0, 0, table.size(0)).copy_(table);
  grown.slice(0, table.size(0)).zero_();
  evict(table);
  return grown;
}

}  // namespace

Decoder::Decoder(Architecture architecture, const WeightSource& weights,
                 const std::optional<config::Quantize>& quantize)
    : quantization{quantize}, architecture_(std::move(architecture)) {
  const Architecture& a = architecture_;
  const ModuleNames& names = a.names;
  const Builder make(a, weights, quantize);
  tokens.weight = make.table(names.body + names.tokens, a.vocab_size, Role::kEmbedding);
  if (!names.positions.empty())
    positions.weight = make.table(names.body + names.positions, a.max_positions, Role::kEmbedding);
  embedding_norm = make.norm(names.body, names.embedding_norm, a.hidden_size);
  if (a.layer_input_size > 0) layer_inputs.emplace(make);
  for (int64_t index = 0; index < a.layers; ++index) layers.emplace_back(make, LayerSpec(a, index));
  final_norm = make.norm(names.body, names.final_norm, a.hidden_size);
  ops::Linear& projection = head.projection;
  const int64_t outputs = a.labels.empty() ? a.vocab_size : std::ssize(a.labels);
  projection.weight = {a.tied_head ? tokens.weight : make.table(names.head, outputs, Role::kHead)};
  if (a.head_bias) projection.bias = make.vector(names.head + ".bias", a.vocab_size, Role::kBias);
  head.soft_cap = a.logit_soft_cap;
}

Modules Decoder::modules(size_t layer) {
  return layers[layer].modules(LayerSpec(architecture_, static_cast<int64_t>(layer)));
}

Modules Decoder::input_modules() {
  Modules all = {{architecture_.names.body + architecture_.names.embedding_norm, &embedding_norm}};
  if (layer_inputs) layer_inputs->list(architecture_, all);
  return all;
}

std::vector<NamedLinear> Decoder::linears_with(Role role) {
  std::vector<NamedLinear> all;
  const auto add = [&](Modules some) {
    for (Module& module : some) {
      auto* const* linear = std::get_if<ops::Linear*>(&module.value);
      if (linear != nullptr && module.role == role)
        all.push_back({std::move(module.name), *linear});
    }
  };
  add(input_modules());
  for (size_t index = 0; index < layers.size(); ++index) add(modules(index));
  return all;
}

std::vector<NamedLinear> Decoder::linears() {
  std::vector<NamedLinear> all = linears_with(Role::kLinear);
  all.push_back({architecture_.names.head, &head.projection});
  return all;
}

std::vector<NamedLinear> Decoder::adaptable_linears() {
  std::vector<NamedLinear> all = linears_with(Role::kRouter);
  std::ranges::move(linears(), std::back_inserter(all));
  return all;
}

std::vector<NamedTable> Decoder::tables() {
  const ModuleNames& names = architecture_.names;
  std::vector<NamedTable> all = {{names.body + names.tokens, &tokens}};
  if (positions.weight.defined()) all.push_back({names.body + names.positions, &positions});
  return all;
}

void Decoder::replace(const std::string& name, const Tensor& value) {
  require(!sharding, "{} cannot be replaced once the model is sharded", name);
  const at::ScalarType type =
      value.dim() == 1 || value.element_size() > 4 ? at::kFloat : value.scalar_type();
  *slots().at(name) = value.detach().to(tokens.weight.options().dtype(type));
  if (architecture_.tied_head) head.projection.weight.values = tokens.weight;
}

void Decoder::tie_head() {
  head.projection.weight.values = tokens.weight;
  architecture_.config["tie_word_embeddings"] = architecture_.tied_head = true;
}

void Decoder::untie_head() {
  if (!architecture_.tied_head) return;
  head.projection.weight.values = tokens.weight.detach();
  architecture_.config["tie_word_embeddings"] = architecture_.tied_head = false;
}

void Decoder::make_classifier(const std::vector<std::string>& labels,
                              std::optional<int64_t> padding) {
  if (padding) {
    architecture_.config["pad_token_id"] = *padding;
    // As it will be when the model is loaded again.
    architecture_.padding_id =
        read_architecture(architecture_.config, "pad_token_id", UnknownKeys::kTrust).padding_id;
  }
  const std::vector<std::string>& own = architecture_.labels;
  if (own == labels) return;
  const Tensor rows =
      tokens.weight.new_zeros({std::ssize(labels), architecture_.hidden_size}, at::kFloat);
  for (int64_t row = 0; row < std::ssize(labels); ++row) {
    // A number, or a reward's one score, needs no name.
    const int64_t old =
        own.size() == labels.size() && (own.size() == 1 || labels[row] == std::to_string(row))
            ? row
            : std::ranges::find(own, text::class_key(labels[row]), text::class_key) - own.begin();
    if (old < std::ssize(own)) rows[row].copy_(head.projection.weight.values[old]);
  }
  head = {ops::Linear{{rows}}};
  set_labels(architecture_, labels);
  // transformers has no such class for a model that also sees images.
  image_encoder.clear();
  architecture_.whole_config = nullptr;
  architecture_.stored.nests_text_model = false;
}

void Decoder::resize_vocabulary(int64_t size) {
  if (size == architecture_.vocab_size) return;
  const ModuleNames& names = architecture_.names;
  const bool has_vocabulary = architecture_.labels.empty();  // In its head.
  for (auto& [name, original] : copies.originals) {
    if (name.starts_with(names.body + names.tokens) ||
        (has_vocabulary && name.starts_with(names.head + ".")))
      original = with_rows(original, size);
  }
  tokens.weight = with_rows(tokens.weight, size);
  if (layer_inputs) {
    layer_inputs->table = with_rows(layer_inputs->table, size);
    architecture_.config["vocab_size_per_layer_input"] = size;
  }
  auto& [weight, bias, adapter, shard] = head.projection;
  if (has_vocabulary)
    weight.values = architecture_.tied_head ? tokens.weight : with_rows(weight.values, size);
  if (bias.defined()) bias = with_rows(bias, size);
  architecture_.config["vocab_size"] = architecture_.vocab_size = size;
}

}  // namespace hone::model
