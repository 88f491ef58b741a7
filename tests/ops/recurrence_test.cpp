#include "hone/ops/recurrence.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/stack.h>

#include "ops/support.h"

namespace hone::testing {
namespace {

// Rows of one token and of several chunks, and a tree of three levels.
const std::vector<data::Segment> kForest = {{0, 1},       {1, 130},    {131, 70},   {201, 2, 2},
                                            {203, 65, 3}, {268, 3, 3}, {271, 9, 2}, {280, 64}};
constexpr int64_t kForestTokens = 344;

// By the definition, a token at a time, in fp64.
Tensor delta_rule_by_tokens(const ops::DeltaInputs& in, const ops::Lineage& lineage) {
  const auto heads_of = [&](const Tensor& x, int64_t size) {
    const Tensor own = x.to(at::kDouble).unflatten(1, {-1, size});
    return own.repeat_interleave(in.heads() / own.size(1), 1).unsqueeze(3).unbind(0);
  };
  const Tensors query = heads_of(in.query, in.key_size);
  const Tensors key = heads_of(in.key, in.key_size);
  const Tensors value = heads_of(in.value, in.value.size(1) / in.heads());
  const Tensors log_decay = heads_of(in.log_decay, 1);
  const Tensors strength = heads_of(in.strength, 1);
  Tensors states;
  Tensors outputs;
  for (size_t t = 0; t < query.size(); ++t) {
    const int32_t before = lineage.previous[t];
    const Tensor state =
        before < 0 ? key[t].mul(value[t].mT()).mul(0) : states[before].mul(log_decay[t].exp());
    const Tensor error = value[t].mT().sub(key[t].mT().matmul(state));
    states.push_back(state.add(key[t].mul(error).mul(strength[t])));
    outputs.push_back(query[t].mT().matmul(states.back()).flatten());
  }
  return at::stack(outputs).to(at::kFloat);
}

class Recurrence : public OpTest {
 protected:
  ops::DeltaInputs draw_inputs(int64_t tokens, double strongest_decay) {
    constexpr int64_t kKeySize = 70;  // More than a tile, and no whole vectors.
    return {trained(draw({tokens, kKeySize}, 0.2)),
            trained(draw({tokens, kKeySize}, 0.2)),
            trained(draw({tokens, int64_t{2} * 67})),
            trained(draw({tokens, 2}).abs().pow(4).mul(-strongest_decay)),
            trained(draw({tokens, 2}).abs()),
            kKeySize};
  }

  static std::shared_ptr<const ops::Lineage> lineage_of(std::span<const data::Segment> segments) {
    return std::make_shared<ops::Lineage>(ops::reference(), segments, 0, 4);
  }
};

TEST_P(Recurrence, TheDeltaRuleStartsAnewAndForks) {
  const auto lineage = lineage_of(kForest);
  for (const double decay : {0.1, 100.}) {
    const ops::DeltaInputs inputs = draw_inputs(kForestTokens, decay);
    const Operation rule = [&](const Context& on) {
      return Tensors{ops::delta_rule(on, inputs, lineage)};
    };
    const Operation oracle = [&](const Context&) {
      return Tensors{delta_rule_by_tokens(inputs, *lineage)};
    };
    const Tensors expected = differentiate(oracle, context, inputs.tensors());
    expect_all_close(differentiate(rule, context, inputs.tensors()), expected);
    // Its sums of logarithms lose digits when those are large.
    if (decay < 1)
      expect_all_close(differentiate(rule, context_on(false), inputs.tensors()), expected);
  }
}

TEST_P(Recurrence, TheConvolutionStartsAnewAndForks) {
  const auto lineage = lineage_of(kForest);
  const Tensor x = trained(draw({kForestTokens, 1030}));
  const Tensor weight = trained(draw({4, 1030}));
  const Operation convolution = [&](const Context& on) {
    return Tensors{ops::convolve(on, x, weight, lineage)};
  };
  const Tensor row = at::cat({x.slice(0, 131, 203), x.slice(0, 268, 271)});
  const Tensor expected = at::conv1d(row.t(), weight.t().unsqueeze(1), {}, 1, 3, 1, 1030).t();
  EXPECT_TRUE(is_close(convolution(context)[0].slice(0, 268, 271), expected.slice(0, 72, 75)));
  expect_fused_matches({x, weight}, convolution);
}

TEST_P(Recurrence, ASequenceGoesOnFromItsStateAndPassesOverPadding) {
  const at::NoGradGuard no_graph;
  const ops::DeltaInputs inputs = draw_inputs(80, 1);
  const Tensor weight = draw({4, inputs.value.size(1)});
  const data::Segment whole{0, 80};
  const auto lineage = lineage_of({&whole, 1});
  const Tensor ruled = delta_rule_by_tokens(inputs, *lineage);
  const Tensor convolved = ops::convolve(context, inputs.value, weight, lineage);
  for (const bool is_fused : {false, true}) {
    Tensor state = weight.new_zeros({1, 2, inputs.key_size, 67});
    Tensor tails = weight.new_zeros({1, 3, weight.size(1)});
    for (int64_t first = 0; const int64_t length : {2, 70, 1}) {
      Tensors part = inputs.tensors();
      for (Tensor& tensor : part) tensor = tensor.narrow(0, first, length + 3);
      const Context on = context_on(is_fused);
      EXPECT_TRUE(is_close(
          ops::resume_delta_rule(on, inputs.with(part), length, state).narrow(0, 0, length),
          ruled.narrow(0, first, length)));
      EXPECT_TRUE(
          is_close(ops::resume_convolution(on, part[2], weight, length, tails).narrow(0, 0, length),
                   convolved.narrow(0, first, length)));
      first += length;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Recurrence, KernelTest::fp32_alone(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
