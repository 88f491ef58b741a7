#pragma once

#include <cmath>
#include <functional>

#include "backends/cpu/support.h"
#include "hone/backends/runtime.h"
#include "hone/base/error.h"
#include "hone/base/random.h"
#include "hone/ops/backend.h"
#include "hone/ops/host_tensors.h"

namespace hone::testing {

using ops::Context;
using ops::Precision;
using Operation = std::function<Tensors(const Context&)>;

inline Context context_on(bool fused, Precision precision = Precision::kFloat32) {
  return {precision, fused ? &ops::host() : &ops::reference()};
}

inline Tensor embed(const Context& context, const Tensor& table, std::span<const int32_t> ids) {
  return ops::look_up(context, {table}, ops::index_tensor(ids));
}

// Even over (-scale, scale), and a function of the seed alone.
inline Tensor random_tensor(at::IntArrayRef sizes, uint64_t seed, double scale = 1) {
  Tensor tensor = ops::new_floats(sizes);
  const Random random(seed);
  float* values = ops::floats_of(tensor);
  const int64_t count = tensor.numel();
  for (int64_t i = 0; i < count; ++i) {
    values[i] = static_cast<float>(scale * (2 * random.uniform(i) - 1));
  }
  return tensor;
}

inline Tensor trained(const Tensor& tensor) { return tensor.requires_grad_(); }

// Errors are measured against the largest value, or against the inputs' 1 where sums cancel. A
// chain of fp32 operations may lose a few dozen roundings; 16-bit factors are rounded only a few
// times on the way to any result.
inline double tolerance_of(Precision precision) {
  return (precision == Precision::kFloat32 ? 32 : 2) * epsilon_of(precision);
}

inline ::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                           Precision precision = Precision::kFloat32) {
  if (actual.defined() != expected.defined()) {
    return ::testing::AssertionFailure() << "only one of the two is defined";
  }
  if (!actual.defined()) return ::testing::AssertionSuccess();
  if (actual.sizes() != expected.sizes()) return ::testing::AssertionFailure() << "shapes differ";
  const Tensor exact = expected.to(at::kDouble);
  const auto error = actual.to(at::kDouble).sub(exact).abs().max().item<double>();
  const double limit = tolerance_of(precision) * std::max(1.0, exact.abs().max().item<double>());
  if (error <= limit) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "the error is " << error << ", over " << limit;
}

// The outputs, then the leaves' gradients for a fixed random weighting of the outputs. Gradients
// are summed over two passes, as over two micro-batches.
inline Tensors differentiate(const Operation& operation, const Context& context,
                             const Tensors& leaves) {
  for (const Tensor& leaf : leaves) {
    if (leaf.defined()) leaf.mutable_grad().reset();
  }
  Tensors results;
  for (const uint64_t pass : {0, 1}) {
    poison_arena();
    results = operation(context);
    Tensor loss = ops::new_floats({}).zero_();
    for (size_t i = 0; i < results.size(); ++i) {
      loss = loss.add(results[i].mul(random_tensor(results[i].sizes(), 1000 + 2 * i + pass)).sum());
    }
    if (loss.requires_grad()) loss.backward();
  }
  for (const Tensor& leaf : leaves) results.push_back(leaf.defined() ? leaf.grad() : leaf);
  return results;
}

inline void expect_all_close(const Tensors& actual, const Tensors& expected,
                             Precision precision = Precision::kFloat32) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], precision)) << "result " << i;
  }
}

// Compares an operation's reference with `oracle`, and their gradients.
inline void expect_reference_matches(const Tensors& leaves, const Operation& operation,
                                     const Operation& oracle) {
  const Context plain = context_on(false);
  expect_all_close(differentiate(operation, plain, leaves), differentiate(oracle, plain, leaves));
}

class OpTest : public KernelTest {
 protected:
  void SetUp() override {
    KernelTest::SetUp();
    backends::start_runtime(1);
    context.backend = &ops::host();
  }

  // Each call gives other values.
  Tensor draw(at::IntArrayRef sizes, double scale = 1) {
    return random_tensor(sizes, seed_++, scale);
  }

  // Turns dropout on.
  void add_noise(int64_t rows) {
    std::vector<uint64_t> keys(rows);
    for (int64_t row = 0; row < rows; ++row) keys[row] = Random(7).bits(row);
    context.noise = ops::key_tensor(keys);
  }

  void expect_fused_matches(const Tensors& leaves, const Operation& operation) const {
    Context plain = context;
    plain.backend = &ops::reference();
    expect_all_close(differentiate(operation, context, leaves),
                     differentiate(operation, plain, leaves), precision());
  }

  Context context{precision()};

 private:
  uint64_t seed_ = 0;
};

}  // namespace hone::testing
