#include "hone/backends/cpu/kernels/rowwise.h"

#include <functional>
#include <numbers>
#include <numeric>

#include "backends/cpu/numbers.h"
#include "backends/cpu/support.h"
#include "hone/backends/cpu/kernels/matmul.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/backends/cpu/kernels/update.h"

namespace hone::testing {
namespace {

namespace cpu = kernels::cpu;
using kernels::Rows;
using ops::Activation;

constexpr int64_t kRows = 251;
constexpr int64_t kCols = 238;
constexpr double kEpsilon = 0x1p-23;

// Runs a kernel on four random matrices, any of which it may write.
void expect_same_bits(const std::function<void(Rows, Rows, Rows, Rows)>& kernel) {
  const auto run = [&](int threads) {
    Draws draws(1);
    std::vector<Grid> grids;
    while (grids.size() < 4) grids.emplace_back(draws, kRows, kCols, Grid::Layout{});
    cpu::set_thread_count(threads);
    poison_arena();
    kernel(grids[0].rows(), grids[1].rows(), grids[2].rows(), grids[3].rows());
    return grids;
  };
  const std::vector<Grid> first = run(1);
  EXPECT_TRUE(std::ranges::all_of(first, &Grid::is_intact));
  for (const int threads : {2, 3, 7}) {
    EXPECT_TRUE(std::ranges::equal(run(threads), first, &Grid::same_bits)) << threads;
  }
}

class Rowwise : public KernelTest {};

TEST_P(Rowwise, NormGivesTheSameBitsOnAnyThreads) {
  expect_same_bits([](Rows x, Rows out, Rows x_grad, Rows other) {
    const cpu::Norm problem{x, x[0], x[1], ops::NormKind::kLayer, other.col_range(0, 2)};
    std::vector<float> weight_grad(kCols);
    cpu::norm(problem, 1e-5F, out);
    cpu::norm_backward(problem, out, x_grad, weight_grad.data());
    std::ranges::copy(weight_grad, other[0]);
    cpu::add_column_sums(out, other[1]);
  });
}

TEST_P(Rowwise, ElementwiseKernelsGiveTheSameBitsOnAnyThreads) {
  expect_same_bits([](Rows a, Rows b, Rows c, Rows d) {
    std::vector<uint64_t> keys(kRows);
    std::iota(keys.begin(), keys.end(), 0);
    cpu::rotate(a, b.col_range(0, 17), b.col_range(17, 17), 1, c);
    cpu::activate(Activation::kSilu, a, c, d);
    cpu::activate_backward(Activation::kGeluTanh, a.matrix(), a.matrix(), d, b, c);
    cpu::dropout(b, keys, 0.1, true, a);
  });
}

TEST_P(Rowwise, LossGivesTheSameBitsOnAnyThreads) {
  expect_same_bits([](Rows logits, Rows weights, Rows losses, Rows /*unused*/) {
    const std::vector<int32_t> targets(kRows, kCols - 1);
    std::array<bool, kRows> correct{};
    cpu::softmax_cross_entropy(logits, {targets.data(), weights.data, losses.data, correct.data()});
  });
}

TEST_P(Rowwise, UpdateGivesTheSameBitsOnAnyThreads) {
  expect_same_bits([](Rows grad, Rows weight, Rows mean, Rows variance) {
    const std::span<const float> all(grad.data, kRows * kCols);
    std::fill_n(variance.data, all.size(), 0.5F);
    cpu::adamw({1e-3, 0.9, 0.999, 1e-8, 0.1, 3}, all, weight.data, mean.data, variance.data);
    const double sum = cpu::sum_of_squares(all);
    grad[0][0] = static_cast<float>(sum);
    grad[0][1] = static_cast<float>(sum - grad[0][0]);
  });
}

TEST_P(Rowwise, ExponentialIsWithinThreeRoundings) {
  std::vector<float> inputs(6000);
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = -0.01F * static_cast<float>(i);
  std::vector<float> results = inputs;
  cpu::simd().exponentiate(results.data(), std::ssize(results), 0);
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSERT_NEAR(results[i] / std::exp(double{inputs[i]}), 1, 3 * kEpsilon) << inputs[i];
  }
}

double activation(Activation kind, double x) {
  if (kind == Activation::kSilu) return x / (1 + std::exp(-x));
  if (kind == Activation::kRelu) return std::max(x, 0.0);
  if (kind == Activation::kGelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

TEST_P(Rowwise, ActivationsAndSlopesFollowTheirFormulas) {
  std::vector<float> inputs = {-1e6F, -200, -89, 89, 200, 1e6F};
  for (int i = -1000; i < 1000; ++i) inputs.push_back(0.013F * (static_cast<float>(i) + 0.5F));
  const int64_t size = std::ssize(inputs);
  const std::vector<float> ones(size, 1);
  std::vector<float> values(size);
  std::vector<float> slopes(size);
  for (const Activation kind :
       {Activation::kSilu, Activation::kGeluTanh, Activation::kGelu, Activation::kRelu}) {
    cpu::simd().activate(kind, inputs.data(), nullptr, size, values.data());
    cpu::simd().activate_backward(kind, inputs.data(), nullptr, ones.data(), size, slopes.data(),
                                  nullptr);
    for (int64_t i = 0; i < size; ++i) {
      const double x = inputs[i];
      const double step = 1e-5 * std::abs(x);
      const double slope = (activation(kind, x + step) - activation(kind, x - step)) / (2 * step);
      ASSERT_NEAR(values[i], activation(kind, x), 4 * kEpsilon * std::abs(x)) << x;
      ASSERT_NEAR(slopes[i], slope, 4 * kEpsilon) << x;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, Rowwise, KernelTest::fp32_alone(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
