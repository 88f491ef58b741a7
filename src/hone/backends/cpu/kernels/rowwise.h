#pragma once

#include <span>

#include "hone/backends/cpu/kernels/row_source.h"
#include "hone/backends/cpu/kernels/simd.h"

// Kernels that treat each token's row alone. An empty Rows or a null pointer is an absent operand.
namespace hone::kernels::cpu {

struct Norm {
  Rows x;
  const float* weight = nullptr;
  const float* bias = nullptr;
  NormKind kind = NormKind::kRms;
  Rows statistics;  // [tokens, 2], kept for the backward pass.
};

void norm(const Norm& problem, float eps, const Rows& out);
// The same, in whole rows.
RowSource norm_of_rows(const Norm& problem, float eps);
// The same again, from the statistics that either has left.
RowSource normed_rows(const Norm& problem);
// Adds to weight_grad. `x_grad` may be `out_grad`, and has `skip_grad` added.
void norm_backward(const Norm& problem, const Rows& out_grad, const Rows& x_grad,
                   float* weight_grad, const Rows& skip_grad = {});

// `cos` and `sin` are [tokens, pairs]. With a sign of -1 this is its own backward pass. What a head
// has beyond its pairs is copied; a `head_size` of 0 means that it has no more.
void rotate(const Rows& x, const Rows& cos, const Rows& sin, float sign, const Rows& out,
            int64_t head_size = 0);

// x = cap * tanh(x / cap), with the derivatives in `slopes`.
void soft_cap(const Rows& x, float cap, const Rows& slopes);

void activate(Activation kind, const Rows& x, const Rows& up, const Rows& out);
RowSource activated_rows(Activation kind, const Matrix& x, const Matrix& up);
// `x_grad` may be `out_grad`.
void activate_backward(Activation kind, const Matrix& x, const Matrix& up, const Rows& out_grad,
                       const Rows& x_grad, const Rows& up_grad);

// Its own backward pass. With `add`, the result is added to `out`.
void dropout(const Rows& x, std::span<const uint64_t> keys, double rate, bool add, const Rows& out);

// One entry per row of logits.
struct Predictions {
  const int32_t* targets = nullptr;
  const float* weights = nullptr;  // Of each loss; null when no gradient is wanted.
  float* losses = nullptr;
  bool* correct = nullptr;  // Whether the target has the first of the largest logits. May be null.
  float temperature = 1;    // Divides the logits; the gradient is that of the quotients.
};

// Overwrites the logits: with weights, by the gradient of the weighted sum of the losses.
void softmax_cross_entropy(const Rows& logits, const Predictions& predictions);

struct Comparison {
  float temperature = 1;
  bool reverse = false;
  const float* weights = nullptr;  // One for each row, as are the results.
  float* divergences = nullptr;
};

// The KL divergence over the columns that both have. Overwrites the student's logits by the
// gradient of the weighted sum, and spoils the teacher's.
void divergence(const Rows& student, const Rows& teacher, const Comparison& comparison);

}  // namespace hone::kernels::cpu
