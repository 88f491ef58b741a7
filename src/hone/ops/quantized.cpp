#include "hone/ops/quantized.h"

#include <ATen/ops/bucketize.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <numeric>

#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::ops {
namespace {

QuantizedWeight with_room(QuantizedWeight weight, const Tensor& like) {
  const QuantizedMatrix sizes{weight.kind, weight.rows, weight.cols, weight.block_size};
  weight.codes = like.new_empty({sizes.bytes_for(sizes.size())}, at::kByte);
  weight.scales = like.new_empty({sizes.blocks()}, at::kFloat);
  return weight;
}

Tensor as_matrix(const Tensor& values, const QuantizedWeight& weight) {
  return values.flatten()
      .slice(0, 0, weight.rows * weight.cols)
      .reshape({weight.rows, weight.cols});
}

Tensor one_code_a_byte(const QuantizedWeight& weight) {
  return as_matrix(
      at::stack({weight.codes.bitwise_right_shift(4), weight.codes.bitwise_and(15)}, 1), weight);
}

Tensor two_codes_a_byte(const Tensor& codes) {
  const Tensor pairs = at::constant_pad_nd(codes.flatten(), {0, codes.numel() % 2}).view({-1, 2});
  return pairs.select(1, 0).bitwise_left_shift(4).bitwise_or(pairs.select(1, 1));
}

Tensor scale_of_each_value(const QuantizedWeight& weight) {
  return as_matrix(weight.scales.unsqueeze(1).expand({-1, weight.block_size}), weight);
}

}  // namespace

QuantizedWeight QuantizedWeight::of(const Tensor& matrix, Quantization kind, int64_t block_size) {
  const int64_t cols = matrix.size(1);
  QuantizedWeight weight = with_room(
      {kind, matrix.size(0), cols, kind == Quantization::kNf4 ? block_size : cols}, matrix);
  if (!matrix.is_meta()) host().quantize(matrix, weight);
  return weight;
}

QuantizedWeight QuantizedWeight::cut(const std::function<Tensor(const Tensor&)>& cut) const {
  const Tensor shape = cut(scales.new_empty({rows, cols}, at::kMeta));
  // Blocks become small enough that no cut goes through one, and repeat their scales.
  QuantizedWeight part{kind, shape.size(0), shape.size(1), std::gcd(block_size, shape.size(1))};
  if (codes.is_meta()) return with_room(part, codes);
  part.codes = kind == Quantization::kNf4 ? two_codes_a_byte(cut(one_code_a_byte(*this)))
                                          : cut(codes.view({rows, cols})).flatten().contiguous();
  part.scales = cut(scale_of_each_value(*this))
                    .slice(1, 0, part.cols, part.block_size)
                    .flatten()
                    .contiguous();
  return part;
}

Tensor QuantizedWeight::expanded() const {
  if (codes.is_meta()) return scales.new_empty({rows, cols});
  return (codes.is_cpu() ? host() : reference()).dequantize(*this, at::kFloat);
}

QuantizedMatrix QuantizedWeight::matrix() const {
  return {kind, rows, cols, block_size, codes.data_ptr<uint8_t>(), scales.data_ptr<float>()};
}

void Backend::quantize(const Tensor& matrix, const QuantizedWeight& out) const {
  const int64_t spare = out.scales.numel() * out.block_size - matrix.numel();
  const Tensor blocks =
      at::constant_pad_nd(matrix.to(at::kFloat).flatten(), {0, spare}).view({-1, out.block_size});
  const Tensor largest = blocks.abs().amax(1, /*keepdim=*/true);
  // bitsandbytes multiplies by the reciprocal, which rounds otherwise than dividing does.
  const Tensor factors = largest.clamp_min(1e-36).reciprocal();
  if (out.kind == Quantization::kInt8) {
    out.codes.copy_(blocks.mul(factors.mul(127)).round().to(at::kChar).view(at::kByte).flatten());
    out.scales.copy_(largest.div(127).flatten());
    return;
  }
  const Tensor levels = upload(float_tensor(kNf4Levels));
  const Tensor borders = levels.slice(0, 0, -1).add(levels.slice(0, 1)).div(2);
  const Tensor codes = at::bucketize(blocks.mul(factors), borders).to(at::kByte).flatten();
  out.codes.copy_(two_codes_a_byte(codes).slice(0, 0, out.codes.numel()));
  out.scales.copy_(largest.flatten());
}

Tensor Backend::dequantize(const QuantizedWeight& weight, at::ScalarType type) const {
  const Tensor levels = weight.kind == Quantization::kNf4
                            ? float_tensor(kNf4Levels)
                                  .to(weight.codes.device())
                                  .take(one_code_a_byte(weight).to(at::kLong))
                            : as_matrix(weight.codes.to(at::kChar), weight);
  return scale_of_each_value(weight).mul(levels).to(type);
}

}  // namespace hone::ops
