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

// A right factor that outlives one product: a frozen weight. One that is stored in 16 bits stays so
// even where products need 32: widening a panel that lies in one piece costs next to nothing.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& right, Type precision);

  Type precision() const { return precision_; }

  // `depth` rows from `first` on, of the panel at `col`. `spare` has room for them as words.
  Panels panel(int64_t first, int64_t depth, int64_t col, Word* spare) const;
  Upcoming memory(int64_t first, int64_t depth, int64_t col) const;

 private:
  bool holds_words() const { return precision_ == Type::kBFloat16 || stored_ == Type::kFloat32; }
  int64_t row_bytes() const { return layout_.width * (holds_words() ? 4 : 2); }
  char* row_at(int64_t first, int64_t col) const;

  Type stored_;
  Type precision_;
  Panels layout_;
  arena::Buffer<char> bytes_;
};

}  // namespace hone::kernels::cpu
