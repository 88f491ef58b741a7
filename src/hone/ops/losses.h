#pragma once

#include "hone/ops/head.h"

// The head and a loss on its logits, as one operation. `hidden` is [rows, width], `targets` is
// [rows] of int64, and `weights` is [rows] of fp32.
namespace hone::ops {

struct CrossEntropy {
  Tensor total;    // The weighted sum of the losses; only this has a gradient.
  Tensor losses;   // [rows]
  Tensor correct;  // [rows] of bool: whether the target has the first of the largest logits.
};

CrossEntropy cross_entropy(const Context& context, const Tensor& hidden, const Head& head,
                           const Tensor& targets, const Tensor& weights);

// [rows]: the log-probability of each row's target, with the logits divided by the temperature. Any
// loss may be built on it. With a frozen head it costs what cross_entropy() does; with a trained
// one, the backward pass computes the logits again.
Tensor log_probabilities(const Context& context, const Tensor& hidden, const Head& head,
                         const Tensor& targets, double temperature = 1);

struct Teacher {
  Tensor hidden;  // A row for each of the student's.
  const Head& head;
  double temperature = 1;  // Divides both models' logits.
  bool reverse = false;    // KL(student, teacher) in place of KL(teacher, student).
};

struct Divergence {
  Tensor total;   // The weighted sum of the rows; only this has a gradient.
  Tensor by_row;  // [rows]
};

// The KL divergence between two models' predictions, over the ids that both heads have.
Divergence divergence(const Context& context, const Tensor& hidden, const Head& head,
                      const Teacher& teacher, const Tensor& weights);

// The weighted sum of the rows' entropies, with the logits divided by the temperature.
Tensor entropy(const Context& context, const Tensor& hidden, const Head& head,
               const Tensor& weights, double temperature);

}  // namespace hone::ops
