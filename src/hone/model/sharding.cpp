#include "hone/model/sharding.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "hone/model/deferred.h"
#include "hone/ops/autograd.h"
#include "hone/ops/host_tensors.h"

namespace hone::model {

using parallel::Cut;
using parallel::ShardedWeights;

// One of the decoder's tensors, and how to get this rank's part of it.
struct Sharding::Item {
  std::string name;  // Empty unless it is a parameter.
  Tensor like;       // Has the part's shape and type, and says whether it is trained.
  parallel::Placement placement;
  std::function<Tensor()> make_part;
  std::function<void(const Tensor&)> install;
  bool is_matrix = false;  // Only these are worth sharding.
  int64_t tp_dim = -1;     // Along which tp would cut it, also where this mesh has none.
  bool is_factor = false;  // Only products read it, in their own precision.

  bool is_gathered() const { return is_matrix && !placement.is_elsewhere(); }
};

// Lists the items of each layer and of the tables, and gives the linear layers their tp shards.
class Sharding::ShardPlan {
 public:
  ShardPlan(Decoder& decoder, const parallel::Mesh& mesh)
      : decoder_(decoder), source_(decoder), mesh_(mesh), tp_(mesh.tp()) {
    for (size_t index = 0; index < decoder.layers.size(); ++index) add_layer(index);
    add_ends();
  }

  const std::vector<std::vector<Item>>& units() const { return units_; }

 private:
  using Kind = ops::TpShard::Kind;
  using Whole = std::function<const ops::Linear&()>;

  // What a cut comes to on this mesh.
  Cut effective(const Cut& cut) const { return tp_.size() == 1 || cut.runs.empty() ? Cut{} : cut; }

  Tensor own_part(const Cut& cut, const Tensor& whole) const {
    return effective(cut).part(whole.detach(), tp_.rank(), tp_.size());
  }

  void add(const std::string& name, Tensor& tensor, const Cut& cut = {}, bool is_partial = false,
           std::function<Tensor()> make_whole = {}) {
    if (!tensor.defined()) return;
    if (!make_whole) make_whole = [whole = tensor] { return whole; };
    const Tensor like = own_part(cut, tensor.new_empty(tensor.sizes(), at::kMeta));
    units_.back().push_back(
        {name,
         like.requires_grad_(tensor.requires_grad()),
         {&mesh_, tensor.sizes().vec(), effective(cut), {}, is_partial && tp_.size() > 1},
         [this, cut, make_whole] { return own_part(cut, make_whole()); },
         [&tensor](const Tensor& placed) { tensor = placed; },
         tensor.dim() == 2,
         cut.runs.empty() ? -1 : cut.dim});
  }

  void add_norm(const std::string& name, ops::Norm& norm, bool is_partial = false) {
    add(name + ".weight", norm.weight, {}, is_partial);
    add(name + ".bias", norm.bias, {}, is_partial);
  }

  // Only the layer in hand is ever filled.
  Whole filler(const std::string& name, const ops::Linear& layer) {
    return [this, name, layer]() -> const ops::Linear& {
      if (std::exchange(filled_name_, name) != name) {
        filled_ = {};
        filled_ = filled(source_, name, layer);
      }
      return filled_;
    };
  }

  void add_quantized(ops::Linear& layer, const Cut& of_matrix, const Whole& whole) {
    using Parts = ops::QuantizedWeight;
    const auto cut_up = [this, of_matrix](const ops::QuantizedWeight& weight) {
      if (effective(of_matrix).runs.empty()) return weight;
      return weight.cut([&](const Tensor& values) { return own_part(of_matrix, values); });
    };
    const auto placed = std::make_shared<Parts>(cut_up(*layer.weight.quantized));
    for (Tensor Parts::* member : {&Parts::codes, &Parts::scales}) {
      const auto install = [&layer, placed, member](const Tensor& values) {
        (*placed).*member = values;
        if (member != &Parts::scales) return;
        layer.weight.set_quantized(*placed);
      };
      const Tensor like = (*placed).*member;
      units_.back().push_back({"",
                               like,
                               {&mesh_, like.sizes().vec()},
                               [=] { return cut_up(*whole().weight.quantized).*member; },
                               install,
                               true});
    }
  }

  void add_adapter(const std::string& name, ops::Adapter& adapter, const Cut& of_matrix,
                   const Whole& whole) {
    const bool cuts_inputs = of_matrix.dim == 1;
    const Cut of_outputs = cuts_inputs ? Cut{} : of_matrix;
    add(name + ".lora_A.weight", adapter.a, cuts_inputs ? of_matrix : Cut{},
        !of_outputs.runs.empty());
    add(name + ".lora_B.weight", adapter.b, of_outputs, cuts_inputs);
    if (!adapter.magnitude) return;
    add(name + kMagnitudeSuffix, adapter.magnitude->lengths, of_outputs, cuts_inputs,
        [whole] { return whole().adapter->magnitude->lengths; });
    add("", adapter.magnitude->frozen_squares, of_outputs, false,
        [whole] { return whole().adapter->magnitude->frozen_squares; });
  }

  void set_shard(std::optional<ops::TpShard>& shard, Kind kind, int64_t whole) const {
    if (tp_.size() > 1) shard = {kind, &tp_, Cut::start(whole, tp_.rank(), tp_.size()), whole};
  }

  void add_linear(const Module& module, ops::Linear& layer) {
    const std::string& name = module.name;
    const auto& [axis, runs] = module.split;
    const Kind kind = axis == Split::Axis::kInputs ? Kind::kInputs : Kind::kOutputs;
    const Whole whole = filler(name, layer);
    const Cut of_matrix{kind == Kind::kInputs ? 1 : 0, runs};  // As [out, in].
    if (layer.weight.quantized) {
      add_quantized(layer, of_matrix, whole);
    } else {
      add(name + ".weight", layer.weight.values,
          {layer.weight.transposed ? 1 - of_matrix.dim : of_matrix.dim, runs}, false,
          [whole] { return whole().weight.values; });
      units_.back().back().is_factor = module.role == Role::kLinear;
    }
    add(name + ".bias", layer.bias, kind == Kind::kInputs ? Cut{} : of_matrix);
    if (layer.adapter) add_adapter(name, *layer.adapter, of_matrix, whole);
    if (!runs.empty()) set_shard(layer.shard, kind, runs[0]);
    if (layer.is_sharded_by(Kind::kInputs) && layer.adapter)
      layer.adapter->first_input = layer.shard->first;
  }

  void give_to_ep_rank(int64_t expert, std::span<Item> items) const {
    const int ranks = mesh_.ep().size();
    if (ranks == 1) return;
    for (Item& item : items)
      item.placement.ep_rank = static_cast<int>(expert * ranks / source_.architecture().experts);
  }

  void add_modules(const Modules& modules) {
    for (const Module& module : modules) {
      const bool is_partial = module.split.axis == Split::Axis::kHeads;
      if (auto* const* linear = std::get_if<ops::Linear*>(&module.value)) {
        const size_t first = units_.back().size();
        add_linear(module, **linear);
        if (module.expert) give_to_ep_rank(*module.expert, std::span(units_.back()).subspan(first));
      } else if (auto* const* norm = std::get_if<ops::Norm*>(&module.value)) {
        add_norm(module.name, **norm, is_partial);
      } else if (Tensor& tensor = *std::get<Tensor*>(module.value); tensor.defined()) {
        // Its outputs are along its last dimension.
        add(module.name, tensor, {tensor.dim() - 1, module.split.sections}, is_partial);
      }
    }
  }

  void add_layer(size_t index) {
    units_.emplace_back();
    add_modules(decoder_.modules(index));
  }

  void add_table(const std::string& name, ops::Embedding& table, const Cut& by_rows) {
    add(name + ".weight", table.weight, by_rows);
    if (table.adapter) {
      add(name + kEmbeddingASuffix, table.adapter->a);
      add(name + kEmbeddingBSuffix, table.adapter->b);
    }
    add_rows(name, table.rows);
  }

  void add_rows(const std::string& name, std::optional<ops::TrainedRows>& rows) {
    if (!rows) return;
    add("", rows->ids);
    add(name + kRowsSuffix, rows->values);
  }

  void add_ends() {
    const Architecture& a = decoder_.architecture();
    const ModuleNames& names = a.names;
    const Cut by_rows{0, {a.vocab_size}};
    units_.emplace_back();
    add_table(names.body + names.tokens, decoder_.tokens, by_rows);
    add_table(names.body + names.positions, decoder_.positions, {});
    add_modules(decoder_.input_modules());
    add_norm(names.body + names.final_norm, decoder_.final_norm);
    ops::Linear& head = decoder_.head.projection;
    set_shard(decoder_.tokens.shard, Kind::kVocabulary, a.vocab_size);
    if (!a.labels.empty()) {
      add(names.head + ".weight", head.weight.values);
      units_.back().back().is_matrix = false;  // It has too few rows to divide.
      return;
    }
    if (!a.tied_head) {
      add(names.head + ".weight", head.weight.values, by_rows);
      add_rows(names.head, decoder_.head.rows);
    }
    add(names.head + ".bias", head.bias, by_rows);
    if (head.adapter) add_adapter(names.head, *head.adapter, by_rows, {});
    head.shard = decoder_.tokens.shard;
  }

  Decoder& decoder_;
  const Decoder source_;
  const parallel::Mesh& mesh_;
  const parallel::Group& tp_;
  std::vector<std::vector<Item>> units_;
  std::string filled_name_;
  ops::Linear filled_;
};

namespace {

// The sizes that tp divides, by what they count.
std::map<std::string_view, std::set<int64_t>> divided_sizes(const Architecture& a) {
  std::map<std::string_view, std::set<int64_t>> sizes;
  for (const LayerKind& kind : a.layer_kinds) {
    if (kind.attends() && !a.norms_span_heads) sizes["heads"].insert(kind.kv_heads);
    sizes["MLP"].insert(kind.has_experts ? a.expert_size : kind.mlp_size);
  }
  if (a.shared_expert_size > 0) sizes["MLP"].insert(a.shared_expert_size);
  return sizes;
}

}  // namespace

bool divides(const Architecture& architecture, int tp) {
  for (const auto& [what, sizes] : divided_sizes(architecture)) {
    if (std::ranges::any_of(sizes, [&](int64_t size) { return size % tp != 0; })) return false;
  }
  return architecture.vocab_size >= tp;
}

Architecture part_of_rank(Architecture architecture, int tp) {
  Architecture& a = architecture;
  const int of_attention = a.norms_span_heads ? 1 : tp;
  a.heads /= of_attention;
  a.expert_size /= tp;
  a.shared_expert_size /= tp;
  for (LayerKind& kind : a.layer_kinds) {
    kind.kv_heads /= of_attention;
    kind.mlp_size /= tp;
  }
  return architecture;
}

void check_mesh(const Architecture& architecture, const parallel::Shape& shape,
                std::string_view what) {
  const Architecture& a = architecture;
  if (a.experts % shape.ep != 0) {
    throw InputError("mesh.ep: {} does not divide the {} experts of {}; use a number that does",
                     shape.ep, a.experts, what);
  }
  if (divides(a, shape.tp)) return;
  auto sizes = divided_sizes(a);
  if (!sizes.contains("heads")) sizes["heads"] = {a.kv_heads};
  throw InputError(
      "mesh.tp: {} does not divide {}, which has {} heads, {} of them for keys and values, and an "
      "MLP {} wide; use {}",
      shape.tp, what, a.heads, fmt::join(sizes["heads"], " or "), fmt::join(sizes["MLP"], " or "),
      parallel::shapes_of_size(shape.size(), [&](int tp) { return divides(a, tp); }));
}

void check_mesh_of_run(const Architecture& architecture, const parallel::Shape& shape) {
  if (shape.ep > 1 && architecture.experts == 0)
    throw InputError("mesh.ep: the model has no experts; use mesh.dp or mesh.fsdp in its place");
  check_mesh(architecture, shape);
}

void shard(Decoder& decoder, const parallel::Mesh& mesh, const ops::Backend& backend,
           ops::Precision precision) {
  check_mesh(decoder.architecture(), mesh.shape());
  Sharding::apply(decoder, std::make_shared<Sharding>(mesh, backend),
                  backend.takes_rounded_weights() ? ops::scalar_type_of(precision) : at::kFloat);
}

void Sharding::apply(Decoder& decoder, const std::shared_ptr<Sharding>& sharding,
                     at::ScalarType factor_type) {
  const at::NoGradGuard no_graph;
  const parallel::Mesh& mesh = sharding->mesh_;
  const ShardPlan plan(decoder, mesh);
  if (mesh.fsdp().size() > 1) {
    std::vector<ShardedWeights::Entries> units;
    for (const std::vector<Item>& items : plan.units()) {
      ShardedWeights::Entries& entries = units.emplace_back();
      for (const Item& item : items) {
        if (!item.is_gathered()) continue;
        entries.push_back({item.like.sizes().vec(), item.like.scalar_type(),
                           item.like.requires_grad(), item.is_factor ? factor_type : at::kFloat});
      }
    }
    sharding->sharded_.emplace(mesh.fsdp(), sharding->backend_.device(), units);
  }
  std::vector<Tensors> pieces(plan.units().size());
  for (size_t unit = 0; unit < plan.units().size(); ++unit) {
    size_t entry = 0;
    for (const Item& item : plan.units()[unit]) {
      const bool is_sharded = sharding->sharded_ && item.is_gathered();
      pieces[unit].push_back(
          sharding->keep(item, is_sharded ? &sharding->sharded_->place(unit, entry++) : nullptr));
    }
  }
  sharding->stack_layers(std::span(plan.units()).first(decoder.layers.size()), pieces);
  sharding->join_alike([&](const std::string& name) { return sharding->held_.at(name).piece; });
  if (decoder.architecture().tied_head) {
    decoder.head.projection.weight.values = decoder.tokens.weight;
    decoder.head.rows = decoder.tokens.rows;
  }
  sharding->share_passes(decoder);
  decoder.deferred.reset();
  decoder.sharding = sharding;
}

void Sharding::share_passes(const Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  std::vector<parallel::PassHooks*> hooks;
  if (sharded_) hooks.push_back(&*sharded_);
  if (mesh_.ep().size() > 1 && a.experts > 0) {
    std::vector<std::optional<ExpertMlps>> layers(a.layers);
    for (int64_t index = 0; index < a.layers; ++index) {
      if (const Experts* experts = decoder.layers[index].experts()) layers[index] = experts->mlps();
    }
    hooks.push_back(&exchange_.emplace(mesh_.ep(), backend_, a.hidden_size, std::move(layers)));
  }
  if (!hooks.empty()) passes_.emplace(mesh_.scheduler(), a.layers, std::move(hooks));
}

Tensor Sharding::keep(const Item& item, const ShardedWeights::Place* place) {
  Held held{{}, item.placement};
  if (held.placement.is_elsewhere()) {
    const bool is_trained = item.like.requires_grad();
    held.piece = item.like.new_empty({0}, backend_.device()).requires_grad_(is_trained);
    item.install(item.like.new_empty(item.like.sizes(), at::kMeta).requires_grad_(is_trained));
  } else if (place != nullptr) {
    held.piece = place->shard;
    held.placement.borders = place->borders;
    if (held.piece.numel() > 0) {
      const Tensor part = item.make_part();
      held.piece.copy_(
          part.reshape(-1).narrow(0, place->borders[mesh_.fsdp().rank()], held.piece.numel()));
      evict(part);
    }
    item.install(place->gathered);
  } else {
    const Tensor part = item.make_part();
    // A frozen weight that is needed whole stays in its file, which the replicas of a host share.
    const bool stays =
        backend_.device().is_cpu() && !item.like.requires_grad() && held.placement.cut.runs.empty();
    if (stays) {
      held.piece = part;
    } else if (item.is_matrix) {
      held.piece = backend_.upload_matrix(part.to(item.like.scalar_type()), item.tp_dim);
    } else {
      held.piece = item.like.new_empty(part.sizes(), backend_.device());
      if (!part.is_meta()) held.piece.copy_(part);
    }
    if (!stays) evict(part);
    item.install(held.piece.requires_grad_(item.like.requires_grad()));
  }
  if (item.like.requires_grad()) trained_.push_back(item.name);
  if (!item.name.empty()) held_.emplace(item.name, held);
  return held.piece;
}

void Sharding::stack_layers(std::span<const std::vector<Item>> layers,
                            std::span<const Tensors> pieces) {
  const auto is_alike = [](const Item& a, const Item& b) {
    return a.like.sizes() == b.like.sizes() && a.like.dtype() == b.like.dtype() &&
           a.like.requires_grad() == b.like.requires_grad() && a.tp_dim == b.tp_dim;
  };
  for (size_t first = 0, end = 0; first < layers.size(); first = end) {
    while (end < layers.size() && std::ranges::equal(layers[end], layers[first], is_alike)) ++end;
    for (size_t place = 0; place < layers[first].size(); ++place) {
      Tensors by_layer;
      std::vector<std::string> names;
      for (size_t layer = first; layer < end; ++layer) {
        by_layer.push_back(pieces[layer][place]);
        names.push_back(layers[layer][place].name);
      }
      backend_.stack(by_layer);
      backend_.flush();  // So that only one stack at a time is there twice.
      if (by_layer[0].requires_grad()) trained_stacks_.push_back(std::move(names));
    }
  }
}

void Sharding::stack_alike(const std::function<Tensor(const std::string&)>& of) const {
  for (const std::vector<std::string>& names : trained_stacks_) {
    Tensors by_layer;
    for (const std::string& name : names) by_layer.push_back(of(name));
    if (std::ranges::all_of(by_layer, &Tensor::defined)) backend_.stack(by_layer);
  }
  join_alike(of);
}

void Sharding::join_alike(const std::function<Tensor(const std::string&)>& of) const {
  Tensors all;
  for (const std::string& name : trained_) {
    if (const Tensor tensor = of(name); tensor.defined()) all.push_back(tensor);
  }
  backend_.join(all);
}

const parallel::Placement* Sharding::placement_of(const std::string& parameter) const {
  const auto held = held_.find(parameter);
  return held == held_.end() ? nullptr : &held->second.placement;
}

Tensor Sharding::piece_of(const Parameter& parameter) const {
  const auto held = held_.find(parameter.name);
  return held == held_.end() ? parameter.value : held->second.piece;
}

LazyTensor Sharding::whole(const Parameter& parameter) const {
  const auto& [piece, placement] = held_.at(parameter.name);
  return {placement.shape, piece.scalar_type(), [&] { return placement.whole(piece).cpu(); }};
}

void Sharding::before_layer(int64_t index) const {
  if (passes_) passes_->enter(index, parallel::Direction::kForward);
}

Tensor Sharding::after_layer(int64_t index, const Tensor& output) const {
  if (!passes_) return output;
  return ops::with_backward({output}, {output}, {}, [this, index](const Tensors& grads) {
    passes_->enter(index, parallel::Direction::kBackward);
    return grads;
  })[0];
}

void Sharding::sum_gradients() const {
  if (sharded_) sharded_->reduce_table_gradients();
  Tensors all;
  Tensors unsharded;
  Tensors partial;
  Tensors dense;
  for (const auto& [name, held] : held_) {
    if (!held.piece.requires_grad()) continue;
    all.push_back(ops::gradient_of(held.piece));
    if (held.placement.borders.empty()) unsharded.push_back(all.back());
    if (held.placement.has_partial_gradient) partial.push_back(all.back());
    if (!held.placement.ep_rank) dense.push_back(all.back());
  }
  mesh_.fsdp().all_reduce_each(unsharded);
  mesh_.tp().all_reduce_each(partial);
  mesh_.ep().all_reduce_each(dense);
  mesh_.dp().all_reduce_each(all);
}

}  // namespace hone::model
