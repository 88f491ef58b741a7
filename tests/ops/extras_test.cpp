// Quantised, DoRA and capped layers, and the losses on the vocabulary, against their references.
#include "hone/ops/losses.h"
#include "ops/support.h"

namespace hone::testing {
namespace {

class Extras : public OpTest {};

TEST_P(Extras, QuantisedProductsOfAnyShape) {
  using ops::Quantization;
  for (const auto& [out, in] : {std::pair{1, 1}, {33, 31}, {70, 64}, {65, 1300}, {700, 48}}) {
    for (const auto& [kind, block] :
         {std::pair{Quantization::kNf4, 16}, {Quantization::kNf4, 128}, {Quantization::kInt8, 0}}) {
      const Tensor weight = draw({out, in}, 1 / std::sqrt(in));
      ops::Linear layer{{weight}};
      const auto codes = ops::QuantizedWeight::of(weight, kind, block);
      layer.weight.set_quantized(codes);
      ops::QuantizedWeight plain = codes;
      plain.codes = codes.codes.clone().zero_();
      plain.scales = codes.scales.clone().zero_();
      ops::reference().quantize(weight, plain);
      EXPECT_TRUE(ops::reference().dequantize(plain, at::kFloat).equal(codes.expanded()));
      // Half of the widest step between two levels.
      const double step = kind == Quantization::kNf4 ? 0.152 : 0.00394;
      EXPECT_LE(layer.weight.out_by_in().sub(weight).abs().max().item<double>(),
                step / std::sqrt(in));
      const Tensor x = trained(draw({out % 7 + 1, in}));
      expect_fused_matches({x},
                           [&](const Context& c) -> Tensors { return {ops::linear(c, x, layer)}; });
    }
  }
}

TEST_P(Extras, ABlockOfZerosStaysZero) {
  for (const auto kind : {ops::Quantization::kNf4, ops::Quantization::kInt8}) {
    EXPECT_FALSE(
        ops::QuantizedWeight::of(draw({3, 64}).zero_(), kind, 64).expanded().any().item<bool>());
  }
}

TEST_P(Extras, DoraWithDropoutIsPeftsFormula) {
  if (precision() != Precision::kFloat32) GTEST_SKIP() << "the formula rounds in other places";
  add_noise(9);
  const Tensor x = trained(draw({9, 20}));
  ops::Linear layer{{draw({13, 20})}, draw({13})};
  const Tensor a = trained(draw({3, 20}));
  const Tensor b = trained(draw({13, 3}));
  layer.adapter = {a, b, 0.5, 0.3, 7, ops::initial_magnitude(layer.weight)};
  const Tensor lengths = trained(layer.adapter->magnitude->lengths);
  const auto formula = [&](const Context& c) -> Tensors {
    const Tensor dropped = ops::dropout(c, x, 0.3, 7);
    const Tensor change = b.mm(a).mul(0.5);
    const Tensor factors = lengths.div(layer.weight.values.add(change).norm(2, 1).detach());
    return {x.mm(layer.weight.values.t())
                .add(layer.bias)
                .add(dropped.mm(layer.weight.values.t()).mul(factors.sub(1)))
                .add(dropped.mm(change.t()).mul(factors))};
  };
  const Tensors leaves = {x, a, b, lengths};
  expect_all_close(
      differentiate([&](const Context& c) -> Tensors { return {ops::linear(c, x, layer)}; },
                    context, leaves),
      differentiate(formula, context, leaves));
}

TEST_P(Extras, LossesInChunksWithCapsAndTrainedRows) {
  const Tensor targets = ops::index_tensor(std::array{0, 3, 66, 3, 40, 7, 65});
  const Tensor weights = ops::float_tensor(std::array{0.1F, 0.2F, 0.F, 0.3F, 0.1F, 0.2F, 0.1F});
  const Tensor x = trained(draw({7, 24}));
  const Tensor taught = draw({7, 10});
  const ops::Head teacher{.projection = {{draw({65, 10})}}, .soft_cap = 3};
  for (const int form : {0, 1, 2}) {
    ops::Head head{.projection = {{draw({67, 24}, 0.4).requires_grad_(form == 0)}},
                   .soft_cap = form % 2 * 1.5};
    if (form > 0) head.rows = {ops::index_tensor(std::array{66, 3}), trained(draw({2, 24}, 0.4))};
    const Tensors leaves = {x, head.projection.weight.values,
                            head.rows ? head.rows->values : Tensor()};
    context.logits_at_once = 67 * 4;
    expect_fused_matches(leaves, [&](const Context& c) -> Tensors {
      return {ops::cross_entropy(c, x, head, targets, weights).total,
              ops::divergence(c, x, head, {taught, teacher, 2, form == 1}, weights).total};
    });
    expect_fused_matches(leaves, [&](const Context& c) -> Tensors {
      return {ops::log_probabilities(c, x, head, targets, 0.7)};
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, Extras, KernelTest::every_precision(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
