#include "hone/backends/cuda/merged_weights.h"

#include <algorithm>

#include "hone/backends/cuda/copies.h"
#include "hone/backends/cuda/spare_columns.h"
#include "hone/ops/autograd.h"

namespace hone::backends::cuda {
namespace {

void write_adapters(std::span<const ops::Linear> layers, const Merged& shape, const Tensor& all,
                    Copies& copies) {
  if (shape.rank == 0) return;
  const Tensor a = shape.a(all);
  int64_t end = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto [first_output, outputs, first, rank] = shape.members[i];
    const Tensor b = shape.b(all).narrow(0, first_output, outputs);
    end = first + rank;
    copies.add(b.slice(1, 0, first), {});
    copies.add(b.slice(1, end), {});
    const ops::Adapter adapter = layers[i].adapter.value_or(ops::Adapter());
    copies.add(b.slice(1, first, end), adapter.b, adapter.scale);
    copies.add(a.slice(0, first, end), adapter.a);
  }
  copies.add(a.slice(0, end), {});
}

}  // namespace

Merged::Merged(std::span<const ops::Linear> layers) : inputs(layers[0].inputs()) {
  for (const ops::Linear& layer : layers) {
    const Member& member =
        members.emplace_back(outputs, layer.outputs(), rank,
                             layer.adapter ? layer.adapter->a.size(0) : layer.weight.idle_rank);
    outputs += member.outputs;
    rank += member.rank;
  }
  rank = round_up(rank, kernels::gpu::kWide);
}

Tensor MergedWeights::matrix_of(std::span<const ops::Linear> layers, const Merged& shape,
                                at::ScalarType type, const Stamp& stamp) {
  Tensors weights;
  for (const ops::Linear& layer : layers) {
    const Tensor& values = RoundedWeight::of(layer.weight);
    if (layer.weight.quantized || values.scalar_type() != type)
      return assemble(layers, shape, type);
    weights.push_back(layer.weight.transposed ? values.t() : values);
  }
  Tensor together = as_one(weights, 0);
  if (together.defined() && shape.rank == 0) return together;

  Home* home = together.defined() ? home_of(together) : nullptr;
  if (home != nullptr && home->rank >= shape.rank) {
    Tensor all = reaching(together, {shape.outputs + shape.rank, shape.inputs + shape.rank},
                          together.strides());
    if (std::exchange(home->stamp, stamp) == stamp) return all;
    Copies copies(backend_);
    write_adapters(layers, shape, all, copies);
    copies.launch();
    return all;
  }
  together.reset();
  const bool may_move = home != nullptr || std::ranges::all_of(weights, [](const Tensor& values) {
                          return is_alone(values) && !ops::is_trained(values);
                        });
  Tensor all = assemble(layers, shape, type);
  if (!may_move) return all;
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i].set_data(shape.w(all).narrow(0, shape.members[i].first_output, weights[i].size(0)));
  std::erase_if(homes_, [](const auto& entry) { return entry.second.storage.is_gone(); });
  homes_.emplace(all.storage().unsafeGetStorageImpl(),
                 Home{StorageMark(all), shape.outputs, shape.rank, stamp});
  return all;
}

// Null unless these are all the weights that are in one.
MergedWeights::Home* MergedWeights::home_of(const Tensor& weights) {
  const auto found = homes_.find(weights.storage().unsafeGetStorageImpl());
  return found != homes_.end() && found->second.outputs == weights.size(0) ? &found->second
                                                                           : nullptr;
}

Tensor MergedWeights::assemble(std::span<const ops::Linear> layers, const Merged& shape,
                               at::ScalarType type) const {
  const ops::Weight& first = layers[0].weight;
  Tensor all = new_aligned_rows(first.quantized ? first.quantized->scales : first.values,
                                shape.outputs + shape.rank, shape.inputs + shape.rank, type);
  Copies copies(backend_);
  for (size_t i = 0; i < layers.size(); ++i) {
    const ops::Weight& weight = layers[i].weight;
    const Tensor own = shape.w(all).narrow(0, shape.members[i].first_output, weight.outputs());
    if (weight.quantized) {
      backend_.dequantize(*weight.quantized, own);
    } else {
      const Tensor& values = RoundedWeight::of(weight);
      copies.add(own, weight.transposed ? values.t() : values);
    }
  }
  write_adapters(layers, shape, all, copies);
  copies.launch();
  return all;
}

}  // namespace hone::backends::cuda
