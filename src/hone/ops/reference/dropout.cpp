#include <ATen/ops/arange.h>

#include "hone/base/random.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

// Random's and is_kept()'s unsigned arithmetic, on tensors of int64.
namespace hone::ops {
namespace {

Tensor upper_bits(const Tensor& x, int dropped) {
  return x.bitwise_right_shift(dropped).bitwise_and(static_cast<int64_t>(~0ULL >> dropped));
}

Tensor xor_shifted(const Tensor& x, int bits) { return x.bitwise_xor(upper_bits(x, bits)); }

Tensor split_mix(const Tensor& x) {
  const auto [first, second] = Random::kMultipliers;
  const Tensor once = xor_shifted(x, 30).mul(static_cast<int64_t>(first));
  return xor_shifted(xor_shifted(once, 27).mul(static_cast<int64_t>(second)), 31);
}

}  // namespace

Tensor Backend::random_bits(const Tensor& keys, uint64_t first, int64_t count) const {
  std::vector<uint64_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = (first + i + 1) * Random::kGolden;
  const Tensor bits = split_mix(split_mix(keys).add(upload(key_tensor(offsets).unsqueeze(1))));
  return bits.flatten();
}

Tensor dropout_mask(const Tensor& keys, const Tensor& columns, double rate) {
  const auto times = [](const Tensor& x, uint32_t factor) {
    return x.mul(int64_t{factor}).bitwise_and(int64_t{0xffffffff});
  };
  const auto [first, second, third] = kDropoutMultipliers;
  Tensor x = times(columns.add(keys), first);
  x = times(xor_shifted(x, 16).bitwise_xor(upper_bits(keys, 32)), second);
  x = times(xor_shifted(x, 13), third);
  return xor_shifted(x, 16).ge(int64_t{dropout_threshold(rate)});
}

Tensor Backend::dropout(const Tensor& x, const Tensor& keys, double rate) const {
  return x.mul(dropout_mask(keys.unsqueeze(1), at::arange(x.size(1), keys.options()), rate))
      .div(1 - rate);
}

}  // namespace hone::ops
