#pragma once

#include "hone/kernels/arena.h"
#include "hone/kernels/cpu/simd.h"

// Puts the factors of a product into the form that the inner loop reads.
namespace hone::kernels::cpu {

// The words that pack_right needs for a [depth, cols] factor.
int64_t packed_size(int64_t depth, int64_t cols, Type precision);

Panels pack_right(const Matrix& right, Type precision, Word* out);

// The words that pack_left needs for a [rows, depth] factor.
int64_t left_size(int64_t rows, int64_t depth, Type precision);

// Returns the factor as it is where the inner loop can read it well, and otherwise fills `spare`.
LeftWords pack_left(const Matrix& left, Type precision, Word* spare);

// A right factor that outlives one product: a frozen weight.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& right, Type precision);

  Type precision() const { return precision_; }
  const Panels& panels() const { return panels_; }

 private:
  Type precision_;
  arena::Buffer<Word> words_;
  Panels panels_;
};

}  // namespace hone::kernels::cpu
