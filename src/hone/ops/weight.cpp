#include "hone/ops/weight.h"

#include <cmath>

#include "hone/ops/backend.h"
#include "hone/ops/int8.h"

namespace hone::ops {

Tensor Weight::out_by_in() const {
  if (quantized) return quantized->expanded();
  return transposed ? values.t() : values;
}

bool Weight::multiplies_in_int8(const Context& context) const {
  return context.integers.layer_bits > 0 && !stays_wide && !quantized &&
         suits_int8(inputs(), outputs());
}

void Weight::pack(const Context& context, bool for_backward) {
  if (quantized || values.is_meta()) return;
  packed = context.backend->pack(context, *this, for_backward);
}

void Weight::set_quantized(QuantizedWeight codes) {
  // Whatever reads this by mistake gets NaN.
  const Tensor shape = codes.scales.new_full({}, NAN).expand({codes.rows, codes.cols});
  values = transposed ? shape.t() : shape;
  quantized = std::move(codes);
  packed.reset();
}

}  // namespace hone::ops
