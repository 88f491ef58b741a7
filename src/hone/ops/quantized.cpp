#include "hone/ops/quantized.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>

#include <numeric>

#include "hone/ops/gpu/rowwise.h"
#include "hone/ops/views.h"

namespace hone::ops {
namespace {

using Parts = QuantizedWeight::Parts;

kernels::QuantizedMatrix matrix_in(const Parts& parts) {
  kernels::QuantizedMatrix matrix{parts.kind, parts.rows, parts.cols, parts.block_size};
  if (!parts.codes.defined() || parts.codes.is_meta()) return matrix;
  matrix.codes = parts.codes.data_ptr<uint8_t>();
  matrix.scales = parts.scales.data_ptr<float>();
  return matrix;
}

Parts with_room(Parts parts, const Tensor& like) {
  const kernels::QuantizedMatrix matrix = matrix_in(parts);
  parts.codes = like.new_empty({matrix.bytes_for(matrix.size())}, at::kByte);
  parts.scales = like.new_empty({matrix.blocks()}, at::kFloat);
  return parts;
}

Tensor one_code_a_byte(const Parts& parts) {
  const Tensor both =
      at::stack({parts.codes.bitwise_right_shift(4), parts.codes.bitwise_and(15)}, 1);
  return both.view(-1).slice(0, 0, parts.rows * parts.cols).view({parts.rows, parts.cols});
}

Tensor two_codes_a_byte(const Tensor& codes) {
  const Tensor pairs = at::constant_pad_nd(codes.flatten(), {0, codes.numel() % 2}).view({-1, 2});
  return pairs.select(1, 0).bitwise_left_shift(4).bitwise_or(pairs.select(1, 1));
}

Tensor scale_of_each_value(const Parts& parts) {
  const Tensor scales = parts.scales.unsqueeze(1).expand({-1, parts.block_size}).flatten();
  return scales.slice(0, 0, parts.rows * parts.cols).reshape({parts.rows, parts.cols});
}

Tensor plainly_expanded(const Parts& parts) {
  const Tensor levels = parts.kind == Quantization::kNf4
                            ? float_tensor(kernels::kNf4Levels)
                                  .to(parts.codes.device())
                                  .take(one_code_a_byte(parts).to(at::kLong))
                            : parts.codes.view(at::kChar).view({parts.rows, parts.cols});
  return scale_of_each_value(parts).mul(levels);
}

}  // namespace

QuantizedWeight::QuantizedWeight(const Tensor& weight, Quantization kind, int64_t block_size)
    : QuantizedWeight(with_room({kind, weight.size(0), weight.size(1),
                                 kind == Quantization::kNf4 ? block_size : weight.size(1)},
                                weight)) {
  if (!weight.is_meta()) kernels::cpu::quantize(matrix_of(weight.contiguous()), matrix_);
}

QuantizedWeight::QuantizedWeight(const Parts& parts)
    : codes_(parts.codes),
      scales_(parts.scales),
      matrix_(matrix_in(parts)),
      forward_(matrix_, /*transposed=*/true),
      backward_(matrix_, /*transposed=*/false) {}

Parts QuantizedWeight::parts() const {
  return {matrix_.kind, matrix_.rows, matrix_.cols, matrix_.block, codes_, scales_};
}

Parts QuantizedWeight::cut(const std::function<Tensor(const Tensor&)>& cut) const {
  const Parts all = parts();
  const Tensor shape = cut(scales_.new_empty({all.rows, all.cols}, at::kMeta));
  const bool is_nf4 = all.kind == Quantization::kNf4;
  // Blocks become small enough that no cut goes through one, and repeat their scales.
  Parts part{all.kind, shape.size(0), shape.size(1), std::gcd(all.block_size, shape.size(1))};
  if (codes_.is_meta()) return with_room(part, codes_);
  part.codes = is_nf4 ? two_codes_a_byte(cut(one_code_a_byte(all)))
                      : cut(codes_.view({all.rows, all.cols})).flatten().contiguous();
  part.scales =
      cut(scale_of_each_value(all)).slice(1, 0, part.cols, part.block_size).flatten().contiguous();
  return part;
}

Tensor QuantizedWeight::expanded(at::ScalarType type) const {
  const bool has_kernel = gpu::uses(gpu::Kernel::kExpand, {}, codes_);
  if (!has_kernel && !codes_.is_cpu() && !codes_.is_meta())
    return plainly_expanded(parts()).to(type);
  const Tensor values = scales_.new_empty({matrix_.rows, matrix_.cols},
                                          has_kernel && type == at::kBFloat16 ? type : at::kFloat);
  if (has_kernel) gpu::expand(matrix_, values);
  if (values.is_cpu()) kernels::cpu::dequantize(matrix_, rows_of(values));
  return values.to(type);
}

}  // namespace hone::ops
