#include "hone/model/packing.h"

#include <cmath>

namespace hone::model {

std::vector<ops::Weight*> pack_weights(Decoder& decoder, const ops::Context& context,
                                       bool for_backward,
                                       const std::function<bool(const ops::Weight&)>& is_wanted) {
  std::vector<ops::Weight*> packed;
  for (const auto& [name, layer] : decoder.linears()) {
    ops::Weight& weight = layer->weight;
    if (weight.packed || !is_wanted(weight)) continue;
    weight.pack(layer == &decoder.head.projection ? context.for_head() : context, for_backward);
    if (!weight.packed) continue;
    if (!weight.values.requires_grad()) evict(weight.values);
    packed.push_back(&weight);
  }
  return packed;
}

// Rounding moves a logit by about 1% of its row's length times a typical input, whose size the last
// norm's weight gives. That product is 6 in SmolLM2 and 8 in DistilGPT2, whose predictions then
// diverge by 0.001 and 0.009, and 30 in Pythia-70m, whose predictions diverge by 0.05.
bool head_suits_int8(const Decoder& decoder) {
  constexpr double kMostLogitDeviation = 12;
  constexpr int64_t kSampledRows = 1024;
  const at::NoGradGuard no_graph;
  const auto mean_square = [](const Tensor& values) {
    return values.to(at::kDouble).square().mean().item<double>();
  };
  const Tensor all = decoder.head.projection.weight.out_by_in();
  const Tensor rows = all.slice(0, 0, all.size(0), ceil_div(all.size(0), kSampledRows));
  const double variance = mean_square(rows) * static_cast<double>(rows.size(1)) *
                          mean_square(decoder.final_norm.with_whole_weight().weight);
  return std::sqrt(variance) * decoder.architecture().logit_scale <= kMostLogitDeviation;
}

}  // namespace hone::model
