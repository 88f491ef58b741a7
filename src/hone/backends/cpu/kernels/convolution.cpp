#include "hone/backends/cpu/kernels/convolution.h"

#include <algorithm>

#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {

namespace {

// Calls visit(tap, the token under it) for the taps that lie within the token's row.
template <class Visit>
void for_each_tap(const Convolution& problem, int64_t token, const Visit& visit) {
  for (int64_t tap = problem.taps.rows - 1; tap >= 0 && token >= 0; --tap) {
    visit(tap, token);
    token = problem.previous[token];
  }
}

}  // namespace

void convolve(const Convolution& problem, const Rows& out) {
  const profile::Zone zone("convolution");
  parallel_ranges(out.rows, out.cols, [&](int64_t begin, int64_t end) {
    for (int64_t token = begin; token < end; ++token) {
      std::fill_n(out[token], out.cols, 0.F);
      for_each_tap(problem, token, [&](int64_t tap, int64_t source) {
        simd().add_products(problem.x[source], problem.taps[tap], out.cols, out[token]);
      });
    }
  });
}

// By channels, since several tokens add to one.
void convolve_backward(const Convolution& problem, const Rows& out_grad, const Rows& x_grad,
                       const Rows& taps_grad) {
  constexpr int64_t kChannels = 1024;
  const profile::Zone zone("convolution, backward");
  parallel_tasks(ceil_div(x_grad.cols, kChannels), [&](int64_t task) {
    const int64_t first = task * kChannels;
    const int64_t count = std::min(kChannels, x_grad.cols - first);
    for (int64_t token = 0; token < x_grad.rows; ++token) {
      const float* grad = out_grad[token] + first;
      std::fill_n(x_grad[token] + first, count, 0.F);
      for_each_tap(problem, token, [&](int64_t tap, int64_t source) {
        simd().add_products(grad, problem.taps[tap] + first, count, x_grad[source] + first);
        if (taps_grad.data != nullptr)
          simd().add_products(grad, problem.x[source] + first, count, taps_grad[tap] + first);
      });
    }
  });
}

}  // namespace hone::kernels::cpu
