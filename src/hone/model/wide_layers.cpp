#include "hone/model/wide_layers.h"

#include <ATen/ops/linalg_vector_norm.h>

#include <algorithm>
#include <cmath>

#include "hone/model/deferred.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/int8.h"

namespace hone::model {
namespace {

// In rising order. A few rows at a time are widened, since a head may be most of a model.
std::vector<double> row_lengths(const ops::Weight& weight) {
  constexpr int64_t kRowsAtOnce = 1024;
  std::vector<double> lengths;
  for (const Tensor& rows : weight.out_by_in().split(kRowsAtOnce)) {
    const Tensor own = at::linalg_vector_norm(rows.to(at::kFloat).nan_to_num(), 2, 1);
    std::copy_n(ops::floats_of(own), own.numel(), std::back_inserter(lengths));
  }
  if (!weight.values.requires_grad()) evict(weight.values);
  std::ranges::sort(lengths);
  return lengths;
}

// An output's error grows with its row's length. No row of SmolLM2 is ten times as long as its
// layer's median. Pythia-70m's queries and keys have rows of 24 to 57 times, and in 8 bits those
// layers cost a tuned model 9% in loss.
bool has_outlying_rows(const std::vector<double>& lengths) {
  constexpr double kMostRatio = 16;
  return lengths.back() > kMostRatio * lengths[lengths.size() / 2];
}

// Rounding moves a logit by about 1% of its row's length times a typical input, whose size the last
// norm's weight gives. That product is 6 in SmolLM2 and 8 in DistilGPT2, whose predictions then
// diverge by 0.001 and 0.009, and 30 in Pythia-70m, whose predictions diverge by 0.05.
bool has_large_logits(const Decoder& decoder, const std::vector<double>& lengths) {
  constexpr double kLargestLogits = 12;
  const Tensor mean_square = decoder.final_norm.with_whole_weight().weight.square().mean();
  const double input = std::sqrt(*ops::floats_of(mean_square));
  return lengths[lengths.size() / 2] * input * decoder.architecture().logit_scale > kLargestLogits;
}

}  // namespace

config::Names find_wide_layers(Decoder decoder) {
  const at::NoGradGuard no_graph;
  config::Names names;
  for (const auto& [name, layer] : decoder.linears()) {
    if (layer->weight.quantized || !ops::suits_int8(layer->inputs(), layer->outputs())) continue;
    const std::vector<double> lengths = row_lengths(filled(decoder, name, *layer).weight);
    const bool is_head = layer == &decoder.head.projection;
    if (is_head ? has_large_logits(decoder, lengths) : has_outlying_rows(lengths))
      names.push_back(name);
  }
  return names;
}

void set_wide_layers(Decoder& decoder, const config::Names& names) {
  for (const auto& [name, layer] : decoder.linears())
    layer->weight.stays_wide = std::ranges::count(names, name) > 0;
}

config::Names wide_layers(Decoder& decoder) {
  config::Names names;
  for (const auto& [name, layer] : decoder.linears()) {
    if (layer->weight.stays_wide) names.push_back(name);
  }
  return names;
}

}  // namespace hone::model
