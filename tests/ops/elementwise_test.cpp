#include "hone/ops/elementwise.h"

#include <ATen/ops/_fused_adamw.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>

#include "hone/ops/update.h"
#include "ops/support.h"

namespace hone::testing {
namespace {

using ops::Activation;
using ops::NormKind;

struct Shape {
  int64_t rows;
  int64_t cols;
};

constexpr std::array<Shape, 6> kShapes = {
    {{1, 1}, {2, 7}, {31, 33}, {32, 32}, {33, 31}, {65, 577}}};

class Elementwise : public OpTest {};

TEST_P(Elementwise, Norm) {
  for (const auto [rows, cols] : kShapes) {
    for (const NormKind kind : {NormKind::kRms, NormKind::kLayer}) {
      SCOPED_TRACE(cols);
      const Tensor wide = trained(draw({rows, cols + 3}).add(0.5));
      const Tensor bias = kind == NormKind::kLayer ? trained(draw({cols})) : Tensor();
      const ops::Norm layer{kind, 1e-2, draw({cols}).requires_grad_(rows != 32), bias};
      expect_fused_matches({wide, layer.weight, bias}, [&](const Context& c) -> Tensors {
        return {ops::norm(c, wide.narrow(1, 1, cols), layer)};
      });
    }
  }
}

TEST_P(Elementwise, NormPassesGradientsThroughAComputedWeight) {
  const Tensor x = draw({5, 33});
  const Tensor weight = trained(draw({33}));
  expect_fused_matches({weight}, [&](const Context& c) -> Tensors {
    return {ops::norm(c, x, {NormKind::kRms, 1e-6, weight.add(1)})};
  });
}

TEST_P(Elementwise, Rotate) {
  const std::vector<int32_t> positions = {0, 1, 2, 0, 131071};
  for (const int64_t half : {1, 7, 16, 31, 32, 33}) {
    const Tensor frequencies = draw({half});
    const auto rotation = ops::Rotation::at(ops::index_tensor(positions), frequencies);
    const Tensor wide = trained(draw({5, 8 * half}));
    expect_fused_matches({wide}, [&](const Context& c) -> Tensors {
      return {ops::rotate(c, wide.narrow(1, 2 * half, 6 * half), rotation)};
    });
  }
}

TEST_P(Elementwise, RotateTellsLatePositionsApartInBf16) {
  const auto rotation = ops::Rotation::at(ops::index_tensor(std::array{256, 257}),
                                          ops::float_tensor(std::array{1.F, 0.5F}));
  const Tensor x = ops::float_tensor(std::array{1.F, 0.F, 0.F, 2.F}).repeat({2, 1});
  for (const bool fused : {true, false}) {
    const Tensor out = ops::rotate(context_on(fused, Precision::kBFloat16), x, rotation);
    for (const int row : {0, 1}) {
      const auto at = static_cast<float>(256 + row);
      const std::array expected = {std::cos(at), -2 * std::sin(at / 2), std::sin(at),
                                   2 * std::cos(at / 2)};
      EXPECT_TRUE(is_close(out[row], ops::float_tensor(expected)));
    }
  }
}

TEST_P(Elementwise, ActivateGatedOrNot) {
  for (const auto [rows, cols] : kShapes) {
    for (const Activation kind :
         {Activation::kSilu, Activation::kGeluTanh, Activation::kGelu, Activation::kRelu}) {
      const Tensor both = trained(draw({rows, 2 * cols}, 6));
      expect_fused_matches({both}, [&](const Context& c) -> Tensors {
        const Tensors halves = both.chunk(2, 1);
        return {ops::activate(c, kind, halves[0], halves[1]), ops::activate(c, kind, halves[1])};
      });
    }
  }
}

TEST_P(Elementwise, EmbedWithRepeatedIds) {
  const std::vector<int32_t> ids = {8, 0, 3, 3, 8, 3};
  for (const Tensor& table :
       {trained(draw({9, 33})), draw({9, 33}).to(at::kBFloat16), draw({9, 1}).to(at::kHalf)}) {
    expect_fused_matches({table},
                         [&](const Context& c) -> Tensors { return {embed(c, table, ids)}; });
    EXPECT_TRUE(embed(context, table, ids)[4].equal(table[8].to(at::kFloat)));
  }
}

TEST_P(Elementwise, Dropout) {
  for (const auto [rows, cols] : kShapes) {
    add_noise(rows);
    const Tensor x = trained(draw({rows, cols}));
    expect_fused_matches({x},
                         [&](const Context& c) -> Tensors { return {ops::dropout(c, x, 0.3, 1)}; });
  }
}

TEST_P(Elementwise, DropoutDrawsIndependentMasksAtItsRate) {
  const Tensor ones = draw({300, 300}).fill_(1);
  EXPECT_TRUE(ops::dropout(context, ones, 0.25, 1).is_same(ones));
  add_noise(300);
  const Tensor first = ops::dropout(context, ones, 0.25, 1);
  const auto share_dropped = [](const Tensor& x) {
    return x.eq(0).to(at::kDouble).mean().item<double>();
  };
  constexpr double kFourDeviations = 0.006;
  EXPECT_FLOAT_EQ(first.max().item<float>(), 1 / 0.75F);
  EXPECT_NEAR(share_dropped(first), 0.25, kFourDeviations);
  for (const Tensor& other :
       {ops::dropout(context, ones, 0.25, 2), first.roll(1, 0), first.roll(1, 1)}) {
    EXPECT_NEAR(share_dropped(first.add(other)), 0.25 * 0.25, kFourDeviations);
  }
}

TEST_P(Elementwise, RefusesOperandsThatDoNotFit) {
  const Tensor x = draw({3, 4});
  add_noise(2);
  EXPECT_THROW(ops::dropout(context, x, 0.1, 0), Error);
  EXPECT_THROW(ops::norm(context, x, {NormKind::kRms, 1e-6, draw({3})}), Error);
  EXPECT_THROW(ops::activate(context, Activation::kSilu, x, draw({2, 4})), Error);
  EXPECT_THROW(ops::rotate(context, x, {draw({2, 2}), draw({2, 2})}), Error);
}

class Update : public OpTest {};

TEST_P(Update, SumOfSquares) {
  for (const int64_t size : {0, 1, 31, 32, 33, 4096, 4097, 300'001}) {
    const Tensor values = draw({size});
    const auto expected = ops::sum_of_squares(context_on(false), values).item<double>();
    EXPECT_NEAR(ops::sum_of_squares(context, values).item<double>(), expected,
                tolerance_of(precision()) * expected);
  }
  EXPECT_EQ(ops::sum_of_squares(context_on(false), ops::float_tensor(std::array{3.F, -4.F}))
                .item<double>(),
            25);
  EXPECT_TRUE(std::isnan(
      ops::sum_of_squares(context, ops::float_tensor(std::array{1.F, NAN})).item<double>()));
}

TEST_P(Update, AdamWAndItsReferenceEqualATens) {
  for (const int64_t size : {1, 31, 33, 4097}) {
    for (const bool fused : {true, false}) {
      const Tensors ours = {trained(draw({size})), draw({size}).zero_(), draw({size}).zero_()};
      const Tensors theirs = {ours[0].detach().clone(), ours[1].clone(), ours[2].clone()};
      for (int64_t step = 1; step <= 5; ++step) {
        const Tensor grad = draw({size}, 8);
        ops::adamw(context_on(fused, precision()), {0.1, 0.9, 0.95, 1e-2, 0.2, step, 0.25}, grad,
                   ours[0], ours[1], ours[2]);
        at::_fused_adamw_({theirs[0]}, {grad.mul(0.25)}, {theirs[1]}, {theirs[2]}, {},
                          {grad.new_full({}, step)}, 0.1, 0.9, 0.95, 0.2, 1e-2, false, false);
      }
      expect_all_close(ours, theirs);
    }
  }
}

// The values cover ten decades, so that every level is met.
TEST_P(Update, AdamWIn8BitsEqualsItsReference) {
  constexpr int64_t kSize = 40'001;
  const auto after_a_step = [&, grad = draw({kSize}).mul(draw({kSize}, 12).exp()),
                             start = draw({kSize}),
                             codes = draw({kSize}, 128).add(128).to(at::kByte)](bool fused) {
    const Tensor scales = start.narrow(0, 0, 157).abs();
    Tensors all = {start.clone(), codes.clone(), scales.clone(), codes.flip(0), scales.clone()};
    ops::coded_adamw(context_on(fused), {0.1, 0.9, 0.95, 1e-2, 0.2, 3, 0.25}, grad, all[0],
                     {all[1], all[2]}, {all[3], all[4]});
    return all;
  };
  const Tensors ours = after_a_step(true);
  const Tensors theirs = after_a_step(false);
  for (const int i : {0, 2, 4}) EXPECT_TRUE(is_close(ours[i], theirs[i])) << i;
  for (const int i : {1, 3}) {
    // A moment's last bit may take it across a border.
    const Tensor gaps = ours[i].to(at::kInt).sub(theirs[i].to(at::kInt)).abs();
    EXPECT_LE(gaps.max().item<int>(), 1);
    EXPECT_LE(gaps.sum().item<int>(), 4);
  }
}

TEST_P(Update, SmallStepsAddUpInBf16) {
  const Tensors state = {draw({3}).fill_(1), draw({3}).zero_(), draw({3}).zero_()};
  const Tensor grad = draw({3}).fill_(0.5);
  for (int64_t step = 1; step <= 100; ++step) {
    ops::adamw({Precision::kBFloat16}, {1e-5, 0.9, 0.999, 1e-8, 0, step}, grad, state[0], state[1],
               state[2]);
  }
  EXPECT_TRUE(is_close(state[0], grad.new_full({3}, 0.999)));
}

TEST(Reference, NormsEqualATens) {
  const Tensor x = trained(random_tensor({5, 33}, 1).add(0.5));
  const Tensor weight = trained(random_tensor({33}, 2));
  const Tensor bias = trained(random_tensor({33}, 3));
  expect_reference_matches(
      {x, weight, bias},
      [&](const Context& c) -> Tensors {
        return {ops::norm(c, x, {NormKind::kLayer, 1e-2, weight, bias}),
                ops::norm(c, x, {NormKind::kRms, 1e-2, weight})};
      },
      [&](const Context&) -> Tensors {
        return {at::layer_norm(x, {33}, weight, bias, 1e-2), at::rms_norm(x, {33}, weight, 1e-2)};
      });
}

INSTANTIATE_TEST_SUITE_P(, Elementwise, KernelTest::fp32_alone(), KernelTest::name);
INSTANTIATE_TEST_SUITE_P(, Update, KernelTest::fp32_alone(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
