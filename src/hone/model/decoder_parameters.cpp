#include <span>

#include "hone/model/decoder.h"
#include "hone/model/sharding.h"

// The decoder's tensors, under the names that transformers and peft give them.
namespace hone::model {
namespace {

struct Slot {
  std::string name;
  const Tensor* value;
  Role role;
  double usage = 1;
};

class Slots {
 public:
  void add(const std::string& name, const Tensor& value, Role role) {
    if (value.defined()) slots_.push_back({name, &value, role});
  }

  void add(const std::string& name, const ops::Norm& norm) {
    add(name + ".weight", norm.weight, Role::kNorm);
    add(name + ".bias", norm.bias, Role::kBias);
  }

  void add(const std::string& name, const ops::Linear& layer, Role role) {
    add(name + ".weight", layer.weight.values, role);
    add(name + ".bias", layer.bias, Role::kBias);
    add_adapter(name, layer);
  }

  void add_adapter(const std::string& name, const ops::Linear& layer) {
    if (!layer.adapter) return;
    add(name + ".lora_A.weight", layer.adapter->a, Role::kAdapter);
    add(name + ".lora_B.weight", layer.adapter->b, Role::kAdapter);
    if (const auto& magnitude = layer.adapter->magnitude) {
      add(name + kMagnitudeSuffix, magnitude->lengths, Role::kMagnitude);
    }
  }

  void add_table(const std::string& name, const ops::Embedding& table) {
    add(name + ".weight", table.weight, Role::kEmbedding);
    if (table.rows) add(name + kRowsSuffix, table.rows->values, Role::kTokenRows);
    if (!table.adapter) return;
    add(name + kEmbeddingASuffix, table.adapter->a, Role::kAdapter);
    add(name + kEmbeddingBSuffix, table.adapter->b, Role::kAdapter);
  }

  void add(const Module& module) {
    const size_t first = slots_.size();
    if (const auto* linear = std::get_if<ops::Linear*>(&module.value))
      add(module.name, **linear, module.role);
    if (const auto* norm = std::get_if<ops::Norm*>(&module.value)) add(module.name, **norm);
    if (const auto* tensor = std::get_if<Tensor*>(&module.value))
      add(module.name, **tensor, module.role);
    for (Slot& slot : std::span(slots_).subspan(first)) slot.usage = module.usage;
  }

  void add_layer(const Decoder& decoder, size_t index) {
    for (const Module& module : const_cast<Decoder&>(decoder).modules(index)) add(module);
  }

  std::vector<Slot> take() { return std::move(slots_); }

 private:
  std::vector<Slot> slots_;
};

std::vector<Slot> slots_of(const Decoder& decoder) {
  const ModuleNames& names = decoder.architecture().names;
  const ops::Head& head = decoder.head;
  Slots list;
  list.add_table(names.body + names.tokens, decoder.tokens);
  list.add_table(names.body + names.positions, decoder.positions);
  for (const Module& module : const_cast<Decoder&>(decoder).input_modules()) list.add(module);
  for (size_t index = 0; index < decoder.layers.size(); ++index) list.add_layer(decoder, index);
  list.add(names.body + names.final_norm, decoder.final_norm);
  if (!decoder.architecture().tied_head) {
    list.add(names.head + ".weight", head.projection.weight.values, Role::kHead);
    if (head.rows) list.add(names.head + kRowsSuffix, head.rows->values, Role::kTokenRows);
  }
  list.add(names.head + ".bias", head.projection.bias, Role::kBias);
  list.add_adapter(names.head, head.projection);
  return list.take();
}

}  // namespace

std::map<std::string, Tensor*> Decoder::slots() {
  std::map<std::string, Tensor*> tensors;
  for (const Slot& slot : slots_of(*this)) tensors[slot.name] = const_cast<Tensor*>(slot.value);
  return tensors;
}

std::vector<Parameter> Decoder::parameters() const {
  std::vector<Parameter> all;
  for (const Slot& slot : slots_of(*this)) {
    Parameter& parameter = all.emplace_back(slot.name, *slot.value, slot.role);
    if (sharding) parameter.value = sharding->piece_of(parameter);
  }
  return all;
}

std::vector<Parameter> Decoder::trained_parameters() const {
  std::vector<Parameter> trained = parameters();
  std::erase_if(trained,
                [](const Parameter& parameter) { return !parameter.value.requires_grad(); });
  return trained;
}

Tensors Decoder::tensors_of_layer(size_t layer) const {
  Slots list;
  list.add_layer(*this, layer);
  Tensors all;
  for (const Slot& slot : list.take()) all.push_back(*slot.value);
  return all;
}

std::map<std::string, double> Decoder::usage() const {
  std::map<std::string, double> shares;
  for (const Slot& slot : slots_of(*this)) {
    if (slot.usage != 1) shares[slot.name] = slot.usage;
  }
  return shares;
}

}  // namespace hone::model
