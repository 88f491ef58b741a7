#pragma once

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/backends/cpu/kernels/pack.h"

namespace hone::kernels::cpu {

// `source` is contiguous and has the shape of `out`.
void quantize(const Matrix& source, const QuantizedMatrix& out);
void dequantize(const QuantizedMatrix& source, const Rows& out);

// A quantised matrix, or its transpose, as the right factor of a product. Only the panel in use is
// ever expanded, and for a few rows only in registers.
class QuantizedFactor final : public StoredFactor {
 public:
  QuantizedFactor(const QuantizedMatrix& matrix, bool transposed)
      : matrix_(matrix), transposed_(transposed) {}

  Panels panel(const PanelPlace& place, Type precision, Word* spare) const override;
  Upcoming memory(const PanelPlace& place) const override;

 private:
  PanelPlace in_matrix(const PanelPlace& place) const;
  bool has_whole_words(const PanelPlace& place) const;
  // `spare` has room for it as words of any precision.
  Panels coded_panel(const PanelPlace& place, Word* spare) const;

  QuantizedMatrix matrix_;
  bool transposed_;
};

}  // namespace hone::kernels::cpu
