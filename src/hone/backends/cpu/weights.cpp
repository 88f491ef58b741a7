#include "hone/backends/cpu/weights.h"

#include <ATen/ops/scalar_tensor.h>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/update.h"

namespace hone::backends::cpu {
namespace {

struct Panels final : ops::PackedWeight {
  Panels(const kernels::Matrix& out_by_in, ops::Precision precision)
      : in_by_out(out_by_in.transposed(), precision) {}

  kernels::cpu::PackedMatrix in_by_out;
};

// Each direction is turned along its own depth, and so has its own codes.
struct Int8Panels final : ops::PackedWeight {
  using Codes = kernels::cpu::Int8Matrix;

  Int8Panels(const kernels::Matrix& out_by_in, int bits, bool for_backward)
      : forward(std::make_shared<Codes>(out_by_in.transposed(), bits)),
        backward(for_backward ? std::make_shared<Codes>(out_by_in) : nullptr) {}

  std::shared_ptr<const Codes> forward, backward;
};

// A weight that is not packed is coded for this one product.
kernels::cpu::Term int8_term(kernels::cpu::Term term, const kernels::cpu::Int8Rows& left_codes,
                             std::shared_ptr<const Int8Panels::Codes> packed, int bits) {
  term.right_codes =
      packed ? std::move(packed) : std::make_shared<Int8Panels::Codes>(term.right, bits);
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
  return panels != nullptr ? &panels->in_by_out : nullptr;
}

WeightTerms::WeightTerms(const ops::Context& context, const ops::Weight& weight)
    : out_by_in_(out_by_in_matrix(weight)),
      is_transposed_(weight.transposed),
      bits_(weight.multiplies_in_int8(context) ? context.integers.layer_bits : 0),
      packed_(weight.packed.get()) {
  if (!weight.quantized) return;
  codes_forward_ = std::make_shared<kernels::cpu::QuantizedFactor>(weight.quantized->matrix(),
                                                                   /*transposed=*/true);
  codes_backward_ = std::make_shared<kernels::cpu::QuantizedFactor>(weight.quantized->matrix(),
                                                                    /*transposed=*/false);
}

kernels::cpu::Term WeightTerms::forward(const kernels::Matrix& x,
                                        const kernels::cpu::Int8Rows& codes) const {
  if (is_int8()) {
    const auto* panels = dynamic_cast<const Int8Panels*>(packed_);
    return int8_term({x, out_by_in_.transposed()}, codes,
                     panels != nullptr ? panels->forward : nullptr, bits_);
  }
  return {x, out_by_in_.transposed(), codes_forward_ ? &*codes_forward_ : forward_factor(packed_)};
}

kernels::cpu::Term WeightTerms::input_grad(const kernels::Matrix& out_grad,
                                           const kernels::cpu::Int8Rows& codes) const {
  kernels::cpu::Term term{out_grad, out_by_in_};
  if (is_int8()) {
    const auto* panels = dynamic_cast<const Int8Panels*>(packed_);
    return int8_term(term, codes, panels != nullptr ? panels->backward : nullptr, 8);
  }
  if (const Panels* panels = panels_of(packed_)) term.packed = &panels->in_by_out.transposed();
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

void Cpu::coded_adamw(const ops::AdamWStep& step, const Tensor& grad, const Tensor& weight,
                      const ops::CodedMoment& mean, const ops::CodedMoment& variance) const {
  const auto view = [](const ops::CodedMoment& moment) {
    return kernels::cpu::CodedMoment{moment.codes.data_ptr<uint8_t>(), floats_of(moment.scales)};
  };
  kernels::cpu::coded_adamw(step, span_of(grad), floats_of(weight), view(mean), view(variance));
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
    return std::make_shared<Int8Panels>(out_by_in_matrix(weight), context.integers.layer_bits,
                                        for_backward);
  return std::make_shared<Panels>(out_by_in_matrix(weight), context.precision);
}

}  // namespace hone::backends::cpu
