#include "hone/ops/int8.h"

#include <ATen/ops/constant_pad_nd.h>

#include <bit>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/hlo.h"

// The turn is that of ops/int8.h. But a whole row shares its scale, as in AQT, since a TPU's matrix
// unit sums over all of the depth at once.
namespace hone::backends::xla {
namespace {

// Computed in the program, so that it needs no argument.
Tensor turning_matrix() {
  const Type type{at::kLong, {ops::kInt8Block, ops::kInt8Block}};
  const auto apply = [&](const char* name, const Values& operands) {
    return hlo::op(fmt::format("stablehlo.{}", name), operands, type);
  };
  const Value row = hlo::iota(type, 0);
  const Value signs = hlo::constant(std::bit_cast<int64_t>(ops::kInt8Signs), type);
  const Value flips = apply("add", {apply("popcnt", {apply("and", {row, hlo::iota(type, 1)})}),
                                    apply("shift_right_logical", {signs, row})});
  return tensor_of(flips).bitwise_and(1).mul(-2).add(1).to(at::kFloat);
}

struct CodedRows {
  Value codes;    // [..., rows, depth in whole blocks] of int8
  Tensor scales;  // [..., rows, 1]
};

CodedRows coded_rows(at::ScalarType type, const Tensor& rows) {
  const int64_t depth = rows.size(-1);
  const Tensor padded =
      at::constant_pad_nd(rows.detach(), {0, round_up(depth, ops::kInt8Block) - depth});
  const Tensor blocks = padded.unflatten(-1, {-1, ops::kInt8Block});
  const Tensor turned = multiply(type, blocks, turning_matrix(), type).flatten(-2);
  const Tensor scales = turned.abs().amax(-1, true).clamp_min(ops::kInt8LeastRange).div(127);
  const Value shares = value_of(turned.div(scales));
  const Value rounded = hlo::op("stablehlo.round_nearest_even", {shares}, shares.type());
  return {hlo::convert(rounded, at::kChar), scales};
}

}  // namespace

Tensor multiply_in_int8(at::ScalarType type, const Tensor& left, const Tensor& right) {
  const CodedRows rows = coded_rows(type, left);
  const CodedRows columns = coded_rows(type, right.mT());
  const Value sums = hlo::matmul(rows.codes, value_of(tensor_of(columns.codes).mT()), at::kInt);
  return tensor_of(sums)
      .to(at::kFloat)
      .mul(rows.scales)
      .mul(columns.scales.mT().div(ops::kInt8Block));
}

}  // namespace hone::backends::xla
