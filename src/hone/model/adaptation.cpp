#include "hone/model/adaptation.h"

#include <utility>

#include "hone/base/error.h"

namespace hone::model {

bool is_adaptation(const Decoder& decoder, const Parameter& parameter) {
  return is_adaptation(parameter.role) || is_copy(decoder, parameter.name);
}

void replace_by_copy(Decoder& decoder, const std::string& name, const Tensor& value) {
  const ModuleNames& names = decoder.architecture().names;
  if (name == names.body + names.tokens + ".weight" || name == names.head + ".weight") {
    decoder.copies.have_untied_head |= decoder.architecture().tied_head;
    decoder.untie_head();
  }
  Tensor& own = *decoder.slots().at(name);
  decoder.copies.originals.try_emplace(name, own);
  // The storage is shared until the copy is marked as trained.
  own = own.tensor_data();
  if (value.defined()) decoder.replace(name, value);
}

void set_trained_rows(Decoder& decoder, const std::optional<ops::TrainedRows>& tokens,
                      const std::optional<ops::TrainedRows>& head) {
  decoder.tokens.rows = tokens;
  decoder.head.rows = decoder.architecture().tied_head ? tokens : head;
}

Decoder without_adapters(Decoder decoder) {
  const Copies copies = std::exchange(decoder.copies, {});
  require(!decoder.sharding || copies.originals.empty(),
          "a sharded model has lost its copies' originals");
  for (const auto& [name, layer] : decoder.adaptable_linears()) layer->remove_adapter();
  for (const auto& [name, table] : decoder.tables()) table->adapter.reset();
  set_trained_rows(decoder, {}, {});
  const std::map<std::string, Tensor*> slots = decoder.slots();
  for (const auto& [name, original] : copies.originals) *slots.at(name) = original;
  if (copies.have_untied_head) decoder.tie_head();
  return decoder;
}

Decoder with_adapters_of(Decoder decoder, Decoder other) {
  const std::vector<NamedLinear> layers = decoder.adaptable_linears();
  const std::vector<NamedLinear> theirs = other.adaptable_linears();
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].layer->adapter = theirs.at(i).layer->adapter;
    if (is_copy(decoder, layers[i].name + ".weight")) layers[i].layer->weight.packed.reset();
  }
  decoder.tokens.adapter = other.tokens.adapter;
  decoder.positions.adapter = other.positions.adapter;
  set_trained_rows(decoder, other.tokens.rows, other.head.rows);
  const std::map<std::string, Tensor*> own = decoder.slots();
  for (const auto& [name, value] : other.slots()) {
    if (is_copy(decoder, name)) *own.at(name) = *value;
  }
  return decoder;
}

void share_base(Decoder& decoder, Decoder other) {
  const std::vector<NamedLinear> theirs = other.linears();
  for (size_t i = 0; const auto& [name, layer] : decoder.linears()) {
    const ops::Weight& shared = theirs.at(i++).layer->weight;
    const auto has_own = [&](const Decoder& it) {
      return is_copy(it, name + ".weight") || (it.copies.have_untied_head && i == theirs.size());
    };
    if (has_own(decoder) || has_own(other)) continue;
    evict(layer->weight.values);
    layer->weight = shared;
  }
}

}  // namespace hone::model
