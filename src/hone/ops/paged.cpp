#include "hone/ops/paged.h"

#include "hone/ops/reference.h"
#include "hone/ops/views.h"

namespace hone::ops {

namespace {

// A history's keys and values, as rows again.
Tensors gathered(const PagedLayer& place, const History& history) {
  const PageLayout& layout = place.layout;
  const int64_t width = layout.heads * layout.head_size;
  Tensors both = {new_floats({history.length, width}), new_floats({history.length, width})};
  float* key = floats_of(both[0]);
  float* value = floats_of(both[1]);
  int64_t left = history.length;
  for (const auto& [page, tokens] : history.parts) {
    for (int64_t token = 0; token < tokens && left > 0; ++token, --left) {
      for (int64_t i = 0; i < width; ++i) {
        *key++ =
            page[layout.key_at(place.layer, i / layout.head_size, token, i % layout.head_size)];
        *value++ =
            page[layout.value_at(place.layer, i / layout.head_size, token, i % layout.head_size)];
      }
    }
  }
  return both;
}

}  // namespace

void store_in_pages(const PagedLayer& place, const Tensor& key, const Tensor& value) {
  kernels::cpu::store_in_pages(place, rows_of(key), rows_of(value));
}

Tensor paged_attention(const Context& context, const PagedLayer& place, const Tensor& query,
                       const AttentionShape& shape) {
  Tensor out = new_floats_like(query);
  if (context.fuses(query)) {
    kernels::cpu::paged_attention(
        place, rows_of(query),
        {static_cast<float>(shape.scale), shape.window, static_cast<float>(shape.soft_cap)},
        rows_of(out));
    return out;
  }
  for (int64_t row = 0; row < query.size(0); ++row) {
    const Tensors seen = gathered(place, place.histories[row]);
    const data::Segment all{0, static_cast<int32_t>(seen[0].size(0))};
    out.narrow(0, row, 1).copy_(reference::attention({.fused = false}, query.narrow(0, row, 1),
                                                     seen[0], seen[1], {&all, 1}, shape));
  }
  return out;
}

}  // namespace hone::ops
