#pragma once

#include <vector>

#include "hone/backends/cpu/kernels/row_source.h"

// The gradients of LoRA's matrices: sums over the tokens of a narrow row times a wide one. A
// general product would divide the wide factor's columns among the threads. Here each thread reads
// the tokens that it has in its cache, and rows that must be made are never stored.
namespace hone::kernels::cpu {

struct LowRankSums {
  struct Sum {
    Rows narrow;                 // [tokens, rank]
    Rows out;                    // [rank, width], which is added to.
    bool is_transposed = false;  // `out` is [width, rank].
  };

  RowSource wide;     // [all tokens, width]
  int64_t first = 0;  // The first of its rows that the sums are over.
  std::vector<Sum> sums;
};

// No two have the same `out`. The results do not depend on the number of threads.
void add_low_rank_sums(std::span<const LowRankSums> all, Type precision);

}  // namespace hone::kernels::cpu
