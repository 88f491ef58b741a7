#include "hone/model/packing.h"

namespace hone::model {

std::vector<ops::Weight*> pack_weights(Decoder& decoder, const ops::Context& context,
                                       bool for_backward,
                                       const std::function<bool(const ops::Weight&)>& is_wanted) {
  std::vector<ops::Weight*> packed;
  for (const auto& [name, layer] : decoder.linears()) {
    ops::Weight& weight = layer->weight;
    if (weight.packed || !is_wanted(weight)) continue;
    const bool is_head = layer == &decoder.head.projection;
    if (is_head && !decoder.architecture().labels.empty()) continue;  // It is applied in fp32.
    weight.pack(is_head ? context.for_head() : context, for_backward);
    if (!weight.packed) continue;
    if (!weight.values.requires_grad()) evict(weight.values);
    packed.push_back(&weight);
  }
  return packed;
}

}  // namespace hone::model
