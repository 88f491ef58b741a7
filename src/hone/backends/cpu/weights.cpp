#include "hone/backends/cpu/weights.h"

#include <ATen/ops/scalar_tensor.h>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/update.h"

namespace hone::backends::cpu {
namespace {

struct Panels final : ops::PackedWeight {
  Panels(const kernels::Matrix& out_by_in, ops::Precision precision, bool for_backward)
      : forward(out_by_in.transposed(), precision) {
    if (for_backward) backward.emplace(out_by_in, precision);
  }

  kernels::cpu::PackedMatrix forward;
  std::optional<kernels::cpu::PackedMatrix> backward;
};

struct Int8Panels final : ops::PackedWeight {
  using Codes = kernels::cpu::Int8Matrix;

  Int8Panels(const kernels::Matrix& out_by_in, bool for_backward)
      : forward(std::make_shared<Codes>(out_by_in.transposed())),
        backward(for_backward ? std::make_shared<Codes>(out_by_in) : nullptr) {}

  std::shared_ptr<const Codes> forward, backward;
};

// A weight that is not packed is coded for this one product.
kernels::cpu::Term int8_term(kernels::cpu::Term term, const kernels::cpu::Int8Rows& left_codes,
                             const ops::PackedWeight* packed, bool is_forward) {
  if (const auto* panels = dynamic_cast<const Int8Panels*>(packed))
    term.right_codes = is_forward ? panels->forward : panels->backward;
  if (!term.right_codes) term.right_codes = std::make_shared<Int8Panels::Codes>(term.right);
  term.left_codes = left_codes;
  return term;
}

const Panels* panels_of(const ops::PackedWeight* packed) {
  return dynamic_cast<const Panels*>(packed);
}

kernels::Matrix out_by_in_matrix(const ops::Weight& weight) {
  if (weight.quantized) return {.rows = weight.outputs(), .cols = weight.inputs()};
  return weight.transposed ? matrix_of(weight.values).transposed() : matrix_of(weight.values);
}

std::span<const float> span_of(const Tensor& tensor) {
  return {floats_of(tensor), static_cast<size_t>(tensor.numel())};
}

}  // namespace

const kernels::cpu::StoredFactor* forward_factor(const ops::PackedWeight* packed) {
  const Panels* panels = panels_of(packed);
  return panels != nullptr ? &panels->forward : nullptr;
}

WeightTerms::WeightTerms(const ops::Context& context, const ops::Weight& weight)
    : out_by_in_(out_by_in_matrix(weight)),
      is_transposed_(weight.transposed),
      is_int8_(weight.multiplies_in_int8(context)),
      packed_(weight.packed.get()) {
  if (!weight.quantized) return;
  codes_forward_ = std::make_shared<kernels::cpu::QuantizedFactor>(weight.quantized->matrix(),
                                                                   /*transposed=*/true);
  codes_backward_ = std::make_shared<kernels::cpu::QuantizedFactor>(weight.quantized->matrix(),
                                                                    /*transposed=*/false);
}

kernels::cpu::Term WeightTerms::forward(const kernels::Matrix& x,
                                        const kernels::cpu::Int8Rows& codes) const {
  if (is_int8_) return int8_term({x, out_by_in_.transposed()}, codes, packed_, /*is_forward=*/true);
  return {x, out_by_in_.transposed(), codes_forward_ ? &*codes_forward_ : forward_factor(packed_)};
}

kernels::cpu::Term WeightTerms::input_grad(const kernels::Matrix& out_grad,
                                           const kernels::cpu::Int8Rows& codes) const {
  kernels::cpu::Term term{out_grad, out_by_in_};
  if (is_int8_) return int8_term(term, codes, packed_, /*is_forward=*/false);
  const Panels* panels = panels_of(packed_);
  if (panels != nullptr && panels->backward) term.packed = &*panels->backward;
  if (codes_backward_) term.packed = &*codes_backward_;
  return term;
}

kernels::cpu::Term WeightTerms::weight_grad(const kernels::Matrix& x,
                                            const kernels::Matrix& out_grad) const {
  if (is_transposed_) return {x.transposed(), out_grad};
  return {out_grad.transposed(), x};
}

std::string Cpu::name() const { return std::string(kernels::cpu::simd().name); }

Tensor Cpu::sum_of_squares(const Tensor& values) const {
  return at::scalar_tensor(kernels::cpu::sum_of_squares(span_of(values)), at::kDouble);
}

void Cpu::adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
                const Tensor& mean, const Tensor& variance) const {
  kernels::cpu::adamw(step, span_of(grad), floats_of(weight), floats_of(mean), floats_of(variance));
}

void Cpu::quantize(const Tensor& matrix, const ops::QuantizedWeight& out) const {
  kernels::cpu::quantize(matrix_of(matrix.contiguous()), out.matrix());
}

Tensor Cpu::dequantize(const ops::QuantizedWeight& weight, at::ScalarType type) const {
  const Tensor values = new_floats({weight.rows, weight.cols});
  kernels::cpu::dequantize(weight.matrix(), rows_of(values));
  return values.to(type);
}

std::shared_ptr<const ops::PackedWeight> Cpu::pack(const ops::Context& context,
                                                   const ops::Weight& weight,
                                                   bool for_backward) const {
  if (weight.multiplies_in_int8(context))
    return std::make_shared<Int8Panels>(out_by_in_matrix(weight), for_backward);
  return std::make_shared<Panels>(out_by_in_matrix(weight), context.precision, for_backward);
}

}  // namespace hone::backends::cpu
