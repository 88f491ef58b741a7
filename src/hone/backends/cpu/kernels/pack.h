#pragma once

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/simd.h"

// Puts the factors of a product into the form that the inner loop reads.
namespace hone::kernels::cpu {

// Those of a depth, with the zeros that a product also reads.
int64_t padded_words(int64_t depth, Type precision);

// The words that pack_right needs for a [depth, cols] factor.
int64_t packed_size(int64_t depth, int64_t cols, Type precision);

Panels pack_right(const Matrix& right, Type precision, Word* out);

// The words that pack_left needs for a [rows, depth] factor.
int64_t left_size(int64_t rows, int64_t depth, Type precision);

// The distance between the rows of a packed left factor.
int64_t left_stride(int64_t depth, Type precision);

// Returns the factor as it is where the inner loop can read it well, and otherwise fills `spare`.
LeftWords pack_left(const Matrix& left, Type precision, Word* spare);

// A range of a right factor's depth, in one of its panels.
struct PanelPlace {
  int64_t row;
  int64_t rows;
  int64_t col;
  int64_t cols;
  int64_t readers =
      INT32_MAX;  // The left factor's rows. For a few, preparing a panel does not pay.
};

// A right factor that outlives one product, in a form of its own: a frozen weight.
class StoredFactor {
 public:
  StoredFactor() = default;
  StoredFactor(const StoredFactor&) = delete;
  StoredFactor& operator=(const StoredFactor&) = delete;
  virtual ~StoredFactor() = default;

  // `spare` has room for the place as words.
  virtual Panels panel(const PanelPlace& place, Type precision, Word* spare) const = 0;
  // What panel() will read.
  virtual Upcoming memory(const PanelPlace& place) const = 0;
  virtual bool serves(Type /*precision*/) const { return true; }
};

// Laid out in panels once. One that is stored in 16 bits stays so even where products need 32:
// widening a panel that lies in one piece costs next to nothing.
class PackedMatrix final : public StoredFactor {
 public:
  PackedMatrix(const Matrix& right, Type precision);

  Panels panel(const PanelPlace& place, Type precision, Word* spare) const override;
  Upcoming memory(const PanelPlace& place) const override;
  bool serves(Type precision) const override { return precision == precision_; }

  // The same for the transpose, as a backward pass needs it. Turning a panel takes about 2% of the
  // time in which 256 rows use it, and a second copy would double the memory.
  const StoredFactor& transposed() const { return transposed_; }

 private:
  class Transposed final : public StoredFactor {
   public:
    explicit Transposed(const PackedMatrix& matrix) : matrix_(matrix) {}

    Panels panel(const PanelPlace& place, Type precision, Word* spare) const override;
    Upcoming memory(const PanelPlace& place) const override;
    bool serves(Type precision) const override { return matrix_.serves(precision); }

   private:
    const PackedMatrix& matrix_;
  };

  bool holds_words() const { return precision_ == Type::kBFloat16 || stored_ == Type::kFloat32; }
  int64_t row_bytes() const { return layout_.width * (holds_words() ? 4 : 2); }
  char* row_at(int64_t first, int64_t col) const;

  Type stored_;
  Type precision_;
  Panels layout_;
  arena::Buffer<char> bytes_;
  Transposed transposed_{*this};
};

}  // namespace hone::kernels::cpu
