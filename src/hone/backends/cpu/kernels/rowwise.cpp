#include "hone/backends/cpu/kernels/rowwise.h"

#include <algorithm>
#include <cmath>

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/matmul.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {
namespace {

template <class Body>
void parallel_rows(const Rows& shape, const Body& body) {
  parallel_ranges(shape.rows, shape.cols, [&](int64_t begin, int64_t end) {
    const Simd& loops = simd();
    for (int64_t row = begin; row < end; ++row) body(loops, row);
  });
}

// Of so many passes over memory.
double bytes_in(const Rows& shape, int passes) { return 4.0 * passes * shape.rows * shape.cols; }

NormRow row_of(const Norm& problem, int64_t row) {
  return {problem.x[row], problem.weight, problem.bias, problem.x.cols, problem.kind};
}

// They last until this thread's next call.
std::pair<const float*, const float*> floats_in_both(const Matrix& x, const Matrix& up, int64_t row,
                                                     int64_t col, int64_t count) {
  thread_local arena::Scratch<float> scratch;
  const int64_t room = left_stride(count, Type::kFloat32);
  float* spare = scratch.reserve(2 * room);
  for (const Matrix& input : {x, up}) prefetch_beyond(input, row, col, count);
  return {floats_in(x, row, col, count, spare), floats_in(up, row, col, count, spare + room)};
}

}  // namespace

void norm(const Norm& problem, float eps, const Rows& out) {
  const profile::Zone zone("norm", bytes_in(out, 2));
  const RowSource source = norm_of_rows(problem, eps);
  parallel_rows(
      out, [&](const Simd& /*loops*/, int64_t row) { source.make(row, 0, out.cols, out[row]); });
}

RowSource norm_of_rows(const Norm& problem, float eps) {
  const auto make = [=](int64_t row, int64_t /*col*/, int64_t /*count*/, float* out) {
    const NormStatistics statistics = simd().norm(row_of(problem, row), eps, out);
    problem.statistics[row][0] = statistics.mean;
    problem.statistics[row][1] = statistics.inverse_deviation;
  };
  return RowSource::made(problem.x.rows, problem.x.cols, make);
}

RowSource normed_rows(const Norm& problem) {
  const auto make = [=](int64_t row, int64_t col, int64_t count, float* out) {
    const float* saved = problem.statistics[row];
    prefetch_beyond(problem.x.matrix(), row, col, count);
    const float* bias = problem.bias != nullptr ? problem.bias + col : nullptr;
    simd().normalize({problem.x[row] + col, problem.weight + col, bias, count, problem.kind},
                     {saved[0], saved[1]}, out);
  };
  return RowSource::made(problem.x.rows, problem.x.cols, make);
}

void norm_backward(const Norm& problem, const Rows& out_grad, const Rows& x_grad,
                   float* weight_grad, const Rows& skip_grad) {
  const profile::Zone zone("norm, backward", bytes_in(x_grad, 3));
  // The weight's gradient is summed over fixed groups of rows, whatever the threads.
  constexpr int64_t kGroup = 32;
  const int64_t size = problem.x.cols;
  const int64_t groups = ceil_div(problem.x.rows, kGroup);
  const auto buffer = arena::buffer<float>(groups * size);
  const Rows sums{weight_grad != nullptr ? buffer.get() : nullptr, groups, size, size};
  parallel_ranges(groups, kGroup * size, [&](int64_t begin, int64_t end) {
    if (weight_grad != nullptr) std::fill(sums[begin], sums[end], 0.F);
    for (int64_t row = begin * kGroup; row < std::min(end * kGroup, problem.x.rows); ++row) {
      const float* saved = problem.statistics[row];
      simd().norm_backward(row_of(problem, row), {saved[0], saved[1]}, out_grad[row], x_grad[row],
                           sums[row / kGroup]);
      if (skip_grad.data != nullptr) simd().add(skip_grad[row], size, x_grad[row]);
    }
  });
  if (weight_grad != nullptr) add_column_sums(sums, weight_grad);
}

void rotate(const Rows& x, const Rows& cos, const Rows& sin, float sign, const Rows& out,
            int64_t head_size) {
  const profile::Zone zone("rotation", bytes_in(x, 2));
  const int64_t turned = 2 * cos.cols;
  parallel_rows(x, [&](const Simd& loops, int64_t row) {
    if (head_size <= turned) {
      loops.rotate(x[row], cos[row], sin[row], sign, x.cols / turned, cos.cols, out[row]);
      return;
    }
    std::copy_n(x[row], x.cols, out[row]);
    for (int64_t at = 0; at < x.cols; at += head_size) {
      loops.rotate(x[row] + at, cos[row], sin[row], sign, 1, cos.cols, out[row] + at);
    }
  });
}

void soft_cap(const Rows& x, float cap, const Rows& slopes) {
  parallel_rows(
      x, [&](const Simd& loops, int64_t row) { loops.soft_cap(x[row], x.cols, cap, slopes[row]); });
}

void activate(Activation kind, const Rows& x, const Rows& up, const Rows& out) {
  const profile::Zone zone("activation", bytes_in(x, up.data != nullptr ? 3 : 2));
  parallel_rows(x, [&](const Simd& loops, int64_t row) {
    loops.activate(kind, x[row], up[row], x.cols, out[row]);
  });
}

RowSource activated_rows(Activation kind, const Matrix& x, const Matrix& up) {
  const auto make = [=](int64_t row, int64_t col, int64_t count, float* out) {
    const auto [own_x, own_up] = floats_in_both(x, up, row, col, count);
    simd().activate(kind, own_x, own_up, count, out);
  };
  return RowSource::made(x.rows, x.cols, make);
}

void activate_backward(Activation kind, const Matrix& x, const Matrix& up, const Rows& out_grad,
                       const Rows& x_grad, const Rows& up_grad) {
  const profile::Zone zone("activation, backward", bytes_in(x_grad, up.data != nullptr ? 5 : 3));
  parallel_rows(x_grad, [&](const Simd& loops, int64_t row) {
    const auto [own_x, own_up] = floats_in_both(x, up, row, 0, x.cols);
    loops.activate_backward(kind, own_x, own_up, out_grad[row], x.cols, x_grad[row], up_grad[row]);
  });
}

void dropout(const Rows& x, std::span<const uint64_t> keys, double rate, bool add,
             const Rows& out) {
  const profile::Zone zone("dropout", bytes_in(x, 2));
  parallel_rows(x, [&](const Simd& loops, int64_t row) {
    loops.dropout(x[row], keys[row], rate, x.cols, add, out[row]);
  });
}

void softmax_cross_entropy(const Rows& logits, const Predictions& predictions) {
  const profile::Zone zone("softmax", bytes_in(logits, 2));
  parallel_rows(logits, [&](const Simd& loops, int64_t row) {
    float* values = logits[row];
    const int32_t target = predictions.targets[row];
    if (predictions.temperature != 1) loops.scale(values, logits.cols, 1 / predictions.temperature);
    const float target_logit = values[target];
    const float earlier =
        loops.max_of(values, predictions.correct != nullptr ? target : 0, -INFINITY);
    const auto [max, sum] = loops.exponentiate(values, logits.cols, target_logit);
    predictions.losses[row] = (max - target_logit) + std::log(sum);
    if (predictions.correct != nullptr) {
      predictions.correct[row] = target_logit == max && target_logit > earlier;
    }
    if (predictions.weights == nullptr) return;
    loops.scale(values, logits.cols, predictions.weights[row] / sum);
    values[target] -= predictions.weights[row];
  });
}

void divergence(const Rows& student, const Rows& teacher, const Comparison& comparison) {
  const profile::Zone zone("divergence", bytes_in(student, 3));
  const int64_t size = std::min(student.cols, teacher.cols);
  const float sharpness = 1 / comparison.temperature;
  parallel_rows(student, [&](const Simd& loops, int64_t row) {
    thread_local arena::Scratch<float> scratch;
    float* own = student[row];
    float* taught = teacher[row];
    float* lead = scratch.reserve(size);  // The student's logits less the teacher's.
    loops.scale(own, size, sharpness);
    loops.scale(taught, size, sharpness);
    std::copy_n(taught, size, lead);
    loops.scale(lead, size, -1);
    loops.add(own, size, lead);
    const SoftmaxSummary p = loops.exponentiate(own, size, own[0]);
    const SoftmaxSummary q = loops.exponentiate(taught, size, taught[0]);
    const float shift = (p.max - q.max) + std::log(p.sum / q.sum);
    const float weight = comparison.weights[row] * sharpness;

    const float mean_lead = comparison.reverse ? loops.dot(own, lead, size) / p.sum
                                               : loops.dot(taught, lead, size) / q.sum;
    comparison.divergences[row] = comparison.reverse ? mean_lead - shift : shift - mean_lead;
    // Reverse: p * (lead - mean lead). Forward: p - q.
    loops.scale(own, size, weight / p.sum);
    if (comparison.reverse) {
      loops.scale_each(lead, size, own);
      loops.scale(own, size, -mean_lead);
      loops.add(lead, size, own);
    } else {
      loops.scale(taught, size, -weight / q.sum);
      loops.add(taught, size, own);
    }
    std::fill(own + size, own + student.cols, 0.F);
  });
}

}  // namespace hone::kernels::cpu
