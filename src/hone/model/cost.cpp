#include "hone/model/cost.h"

#include <c10/util/accumulate.h>

#include "hone/model/sharding.h"
#include "hone/ops/autograd.h"

namespace hone::model {
namespace {

// Of the whole parameter, however it is sharded.
int64_t size_of(const Decoder& decoder, const Parameter& parameter) {
  const Sharding* sharding = decoder.sharding.get();
  if (sharding == nullptr) return parameter.value.numel();
  const parallel::Placement* placement = sharding->placement_of(parameter.name);
  return placement != nullptr ? c10::multiply_integers(placement->shape)
                              : parameter.value.numel() * sharding->mesh().shape().tp;
}

double flops_of(const Tensor& weight, int64_t size) {
  return (weight.requires_grad() ? 6.0 : 4.0) * size;
}

}  // namespace

ParameterCounts count_parameters(const Decoder& decoder) {
  ParameterCounts counts;
  for (const Parameter& parameter : decoder.parameters()) {
    if (parameter.role == Role::kBuffer) continue;
    counts.total += size_of(decoder, parameter);
    if (parameter.value.requires_grad()) counts.trained += size_of(decoder, parameter);
  }
  return counts;
}

ParameterCounts expert_bytes(const Decoder& decoder) {
  ParameterCounts bytes;
  for (size_t layer = 0; layer < decoder.layers.size(); ++layer) {
    for (const Module& module : const_cast<Decoder&>(decoder).modules(layer)) {
      if (!module.expert) continue;
      const ops::Linear& linear = *std::get<ops::Linear*>(module.value);
      Tensors tensors = ops::tensors_of({&linear, 1});
      if (const auto& quantized = linear.weight.quantized) {
        tensors[0] = quantized->codes;
        tensors.push_back(quantized->scales);
      }
      for (const Tensor& tensor : tensors) {
        if (tensor.defined()) bytes.total += tensor.nbytes();
        if (ops::is_trained(tensor)) bytes.trained += tensor.nbytes();
      }
    }
  }
  return bytes;
}

Flops::Flops(const Decoder& decoder) {
  const Architecture& a = decoder.architecture();
  per_prediction =
      flops_of(decoder.head.projection.weight.values, decoder.head.vocabulary() * a.hidden_size);
  const std::map<std::string, double> usage = decoder.usage();
  for (const Parameter& parameter : decoder.parameters()) {
    const auto& [name, value, role] = parameter;
    if (role != Role::kLinear && role != Role::kAdapter && role != Role::kRouter) continue;
    if (name.ends_with(kEmbeddingASuffix)) continue;  // It is looked up, not multiplied.
    (name.starts_with(a.names.head) ? per_prediction : per_token) +=
        flops_of(value, size_of(decoder, parameter)) * (usage.contains(name) ? usage.at(name) : 1);
  }
  per_token_and_position = 6.0 * a.layers * a.heads * a.head_size;
  for (const LayerKind& kind : a.layer_kinds) {
    if (kind.attends()) share_by_window[kind.window] += 1. * kind.head_size / a.head_size;
  }
  for (auto& [window, share] : share_by_window) share /= a.layers;
}

double Flops::attention_per_token(int64_t length) const {
  double positions = 0;  // Twice the mean number that a token sees.
  for (const auto& [window, share] : share_by_window) {
    const auto seen = static_cast<double>(window > 0 ? std::min(window, length) : length);
    positions += share * (2 * seen - seen * seen / length);
  }
  return per_token_and_position * positions;
}

double Flops::of(const data::Batch& batch) const {
  double flops = per_token * batch.size() + per_prediction * batch.scored.size();
  for (const data::Segment& segment : batch.segments) {
    flops += attention_per_token(segment.length) * segment.length;
  }
  return flops;
}

}  // namespace hone::model
