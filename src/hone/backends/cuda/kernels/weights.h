#pragma once

#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"
#include "hone/ops/quantized_matrix.h"

namespace hone::kernels::gpu {

// to = factor * from + plus, for several matrices at once. One that does not exist counts as zeros.
struct Copy {
  struct Piece {
    Rows from, plus, to;
    int64_t rows = 0;
    int width = 0;
    float factor = 1;
    bool is_wide = false;
    int rows_per_block = 1;
    int64_t first_block = 0;
  };

  std::array<Piece, 16> pieces;  // Three weights with their adapters need so many.
  int count = 0;

  template <int N, class Block>
  HONE_ON_GPU static void copy(const Block& block, const Piece& piece) {
    const int64_t first = (block.index - piece.first_block) * piece.rows_per_block;
    const int rows =
        piece.rows - first < piece.rows_per_block ? piece.rows - first : piece.rows_per_block;
    for_packs<N>(block, rows * piece.width, [&](int place) {
      const int64_t row = first + place / piece.width;
      const int i = place % piece.width;
      const Pack<N> terms = piece.from.exists() ? piece.from.load<N>(row, i) : Pack<N>{};
      Pack<N> sums = piece.plus.exists() ? piece.plus.load<N>(row, i) : Pack<N>{};
      for (int k = 0; k < N; ++k) sums[k] += piece.factor * terms[k];
      piece.to.store<N>(row, i, sums);
    });
  }

  template <int, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    int own = count - 1;
    while (pieces[own].first_block > block.index) --own;
    pieces[own].is_wide ? copy<kWide>(block, pieces[own]) : copy<1>(block, pieces[own]);
  }
};

// A block for each row of a quantised matrix. A pack lies within one of its blocks.
struct Expand {
  ops::QuantizedMatrix matrix;
  std::array<float, 16> levels;
  int block_bits;  // Of NF4, whose block is a power of two.
  Rows out;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    // Threads that read different places of an argument would take turns.
    float* table = block.shared();
    for_packs<1>(block, 16, [&](int code) { table[code] = levels[code]; });
    block.sync();
    const int64_t row = block.index;
    const bool is_nf4 = matrix.kind == ops::Quantization::kNf4;
    for_packs<N>(block, matrix.cols, [&](int i) {
      const int64_t first = row * matrix.cols + i;
      const float scale = matrix.scales[is_nf4 ? first >> block_bits : row];
      const uint8_t* codes = matrix.codes + (is_nf4 ? first / 2 : first);
      const int odd = N == 1 ? first & 1 : 0;
      Pack<N> values;
      for (int k = 0; k < N; ++k) {
        values[k] = scale * (is_nf4 ? table[codes[k / 2] >> ((k + odd) % 2 == 0 ? 4 : 0) & 15]
                                    : static_cast<int8_t>(codes[k]));
      }
      out.store<N>(row, i, values);
    });
  }
};

// Over flat values.
struct AdamW {
  int64_t size;
  Rows grad, weight, mean, variance;
  float gradient_scale, mean_share, variance_share, eps;
  float kept;  // What the decay leaves of a weight.
  float rate;  // Over the mean's bias correction.
  float variance_correction;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    for_own_values<N>(block, size, [&](int64_t i) {
      const Pack<N> grads = grad.load<N>(0, i);
      Pack<N> means = mean.load<N>(0, i);
      Pack<N> variances = variance.load<N>(0, i);
      Pack<N> weights = weight.load<N>(0, i);
      for (int k = 0; k < N; ++k) {
        const float g = grads[k] * gradient_scale;
        means[k] += mean_share * (g - means[k]);
        variances[k] += variance_share * (g * g - variances[k]);
        weights[k] =
            weights[k] * kept - rate * means[k] / (sqrtf(variances[k] / variance_correction) + eps);
      }
      mean.store<N>(0, i, means);
      variance.store<N>(0, i, variances);
      weight.store<N>(0, i, weights);
    });
  }
};

}  // namespace hone::kernels::gpu
