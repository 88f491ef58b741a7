#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/rowwise.h"
#include "hone/backends/cpu/weights.h"
#include "hone/base/error.h"
#include "hone/base/profile.h"

namespace hone::backends::cpu {
namespace {

class HeadOnKernels final : public ops::HeadProducts {
 public:
  HeadOnKernels(const ops::Context& context, const ops::Weight& weight)
      : weight_(for_all_chunks(context, weight)),
        terms_(context, weight_),
        precision_(context.precision) {}

  void logits(const Tensor& x, const Tensor& out) const override {
    const profile::Zone zone("head");
    const auto left = coded(x);
    kernels::cpu::matmul(terms_.forward(left.matrix(), left.codes()), precision_, rows_of(out));
  }

  void input_grad(const Tensor& chunk, const Tensor& out) const override {
    const profile::Zone zone("head, input gradient");
    const auto left = coded(chunk);
    kernels::cpu::matmul(terms_.input_grad(left.matrix(), left.codes()), precision_, rows_of(out));
  }

  void weight_grad(const Tensor& x, const Tensor& chunk, const Tensor& out,
                   bool adds) const override {
    const profile::Zone zone("head, weight gradient");
    kernels::cpu::matmul(terms_.weight_grad(matrix_of(x), matrix_of(chunk)), precision_,
                         rows_of(out), {1, adds ? rows_of(out) : kernels::Rows{}});
  }

 private:
  static ops::Weight for_all_chunks(const ops::Context& context, ops::Weight weight) {
    if (weight.multiplies_in_int8(context) && !weight.packed) weight.pack(context);
    return weight;
  }

  kernels::cpu::SharedRows coded(const Tensor& x) const {
    return {{matrix_of(x)}, ops::Precision::kFloat32, {.codes = terms_.is_int8()}};
  }

  ops::Weight weight_;
  WeightTerms terms_;
  ops::Precision precision_;
};

}  // namespace

std::unique_ptr<ops::HeadProducts> Cpu::head_products(const ops::Context& context,
                                                      const ops::Weight& weight) const {
  return std::make_unique<HeadOnKernels>(context, weight);
}

void Cpu::cap_logits(const Tensor& chunk, double cap, const Tensor& slopes) const {
  kernels::cpu::soft_cap(rows_of(chunk), cap, rows_of(slopes));
}

void Cpu::add_column_sums(const Tensor& chunk, const Tensor& sums) const {
  kernels::cpu::add_column_sums(rows_of(chunk), floats_of(sums));
}

// It is mostly 1, and a trained head's gradient is large.
void Cpu::scale(const Tensor& values, const Tensor& factor) const {
  if (factor.item<double>() != 1) values.mul_(factor);
}

void Cpu::softmax_cross_entropy(const Tensor& chunk, const ops::Predictions& predictions,
                                const std::optional<ops::TpShard>& shard) const {
  const auto& [targets, weights, losses, correct, temperature] = predictions;
  const std::span ids(targets.const_data_ptr<int32_t>(), targets.numel());
  const auto [lowest, highest] = std::ranges::minmax(ids);
  require(lowest >= 0 && highest < (shard ? shard->whole : chunk.size(1)),
          "a target is not a token id");
  if (shard) {
    ChunkedBackend::softmax_cross_entropy(chunk, predictions, shard);
    return;
  }
  kernels::cpu::softmax_cross_entropy(
      rows_of(chunk),
      {ids.data(), floats_of(weights), floats_of(losses),
       correct.defined() ? correct.data_ptr<bool>() : nullptr, static_cast<float>(temperature)});
}

Tensor Cpu::compare_logits(const Tensor& learned, const Tensor& taught, const ops::Teacher& teacher,
                           const Tensor& weights) const {
  Tensor by_row = new_floats_like(weights);
  kernels::cpu::divergence(rows_of(learned), rows_of(taught),
                           {static_cast<float>(teacher.temperature), teacher.reverse,
                            floats_of(weights), floats_of(by_row)});
  return by_row;
}

}  // namespace hone::backends::cpu
