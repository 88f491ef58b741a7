#pragma once

#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"

namespace hone::kernels::gpu {

// A block for each token: the RMS norm of each head of its queries and keys, and then RoPE. In the
// backward pass, `out` gets x's gradient, and `weight_terms` what adds up to the weight's.
//
// A thread takes the two packs that turn into each other. Those past the pairs turn by no angle.
struct NormRotate {
  // The sums over a head have a place for each of its threads, and then one for the head.
  static constexpr int kMostPlaces = kSharedFloats / 3;

  struct Part {
    Rows x, weight, grad, out, weight_terms;
    int heads = 0;
    float eps = 0;
  };

  std::array<Part, 2> parts;
  Rows cos, sin;
  int head_size, pairs;
  Rows values, values_out;  // They are only copied.
  int values_width;

  template <int N>
  using Halves = std::array<Pack<N>, 2>;

  struct Place {
    const Part& part;
    int head;                    // Among those of both parts.
    int start;                   // Of that head in its part's row.
    std::array<int, 2> columns;  // In the head.

    template <int N>
    HONE_ON_GPU Halves<N> load(const Rows& rows, int64_t row, int first) const {
      return {rows.load<N>(row, first + columns[0]), rows.load<N>(row, first + columns[1])};
    }
    template <int N>
    HONE_ON_GPU void store(const Rows& rows, int64_t row, const Halves<N>& halves) const {
      rows.store<N>(row, start + columns[0], halves[0]);
      rows.store<N>(row, start + columns[1], halves[1]);
    }
  };

  // `i` counts the first halves' values.
  HONE_ON_GPU Place place_of(int i) const {
    const int half = head_size / 2;
    const int head = i / half;
    const int pair = i % half;
    const bool is_key = head >= parts[0].heads;
    return {parts[is_key ? 1 : 0],
            head,
            (is_key ? head - parts[0].heads : head) * head_size,
            {pair < pairs ? pair : pair + pairs, pair < pairs ? pair + pairs : pair + half}};
  }

  template <int N>
  HONE_ON_GPU Halves<N> turned(Halves<N> x, int64_t row, const Place& place, float sign) const {
    if (place.columns[0] >= pairs) return x;
    const Pack<N> cosines = cos.load<N>(row, place.columns[0]);
    const Pack<N> sines = sin.load<N>(row, place.columns[0]);
    for (int k = 0; k < N; ++k) {
      const float first = x[0][k];
      x[0][k] = first * cosines[k] - sign * x[1][k] * sines[k];
      x[1][k] = x[1][k] * cosines[k] + sign * first * sines[k];
    }
    return x;
  }

  template <int N>
  HONE_ON_GPU Halves<N> normed_grad(int64_t row, const Place& place) const {
    return turned<N>(place.load<N>(place.part.grad, row, place.start), row, place, -1);
  }

  template <int N>
  HONE_ON_GPU static Halves<N> times(Halves<N> a, const Halves<N>& b, float factor = 1) {
    for (int k = 0; k < 2 * N; ++k) a[k / N][k % N] *= b[k / N][k % N] * factor;
    return a;
  }

  template <int N>
  HONE_ON_GPU static float dot(const Halves<N>& a, const Halves<N>& b) {
    float sum = 0;
    for (int k = 0; k < N; ++k) sum += a[0][k] * b[0][k] + a[1][k] * b[1][k];
    return sum;
  }

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    pass<N, false>(block);
  }

  template <int N, bool kIsBackward, class Block>
  HONE_ON_GPU void pass(const Block& block) const {
    const int64_t row = block.index;
    const int heads = parts[0].heads + parts[1].heads;
    const int places = head_size / 2 / N;  // Of a head.
    float* squares = block.shared();       // [heads, places]
    float* dots = squares + kMostPlaces;   // [heads, places]: x times its unit's gradient.
    float* scales = dots + kMostPlaces;    // [heads]
    float* alongs = scales + heads;        // [heads]
    for_packs<N>(block, heads * places * N, [&](int i) {
      const Place place = place_of(i);
      const Halves<N> x = place.load<N>(place.part.x, row, place.start);
      squares[i / N] = dot<N>(x, x);
      if (!kIsBackward) return;
      const Halves<N> gains = place.load<N>(place.part.weight, 0, 0);
      dots[i / N] = dot<N>(times<N>(normed_grad<N>(row, place), gains), x);
    });
    for_packs<N>(block, values_width,
                 [&](int i) { values_out.store<N>(row, i, values.load<N>(row, i)); });
    block.sync();
    for_packs<1>(block, heads, [&](int head) {
      const auto mean_of = [&](const float* terms) {
        float sum = 0;
        for (int i = 0; i < places; ++i) sum += terms[head * places + i];
        return sum / head_size;
      };
      const float variance = mean_of(squares) + parts[head < parts[0].heads ? 0 : 1].eps;
      scales[head] = 1 / sqrtf(variance);
      if (kIsBackward) alongs[head] = mean_of(dots) / variance;
    });
    block.sync();
    for_packs<N>(block, heads * places * N, [&](int i) {
      const Place place = place_of(i);
      const Part& part = place.part;
      const float scale = scales[place.head];
      const Halves<N> x = place.load<N>(part.x, row, place.start);
      const Halves<N> gains = place.load<N>(part.weight, 0, 0);
      if (!kIsBackward) {
        place.store<N>(part.out, row, turned<N>(times<N>(x, gains, scale), row, place, 1));
        return;
      }
      const Halves<N> grad = normed_grad<N>(row, place);
      if (part.weight_terms.exists())
        place.store<N>(part.weight_terms, row, times<N>(grad, x, scale));
      Halves<N> pulls = times<N>(grad, gains, scale);
      const float along = alongs[place.head] * scale;
      for (int k = 0; k < 2 * N; ++k) pulls[k / N][k % N] -= along * x[k / N][k % N];
      place.store<N>(part.out, row, pulls);
    });
  }
};

// A kernel of its own, so that the forward pass does not pay for its registers.
struct NormRotateBackward : NormRotate {
  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    pass<N, true>(block);
  }
};

}  // namespace hone::kernels::gpu
