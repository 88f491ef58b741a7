#include "hone/backends/cpu/kernels/quantize.h"

#include <algorithm>

#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {

void quantize(const Matrix& source, const QuantizedMatrix& out) {
  const Matrix flat{source.data, source.type, 1, out.size(), out.size(), 1};
  parallel_ranges(out.blocks(), out.block, [&](int64_t begin, int64_t end) {
    const Simd& loops = simd();
    const auto values = arena::buffer<float>(round_up(out.block, loops.lanes));
    for (int64_t block = begin; block < end; ++block) {
      const int64_t first = block * out.block;
      const int64_t count = std::min(out.block, out.size() - first);
      loops.to_words(flat.col_range(first, count), Type::kFloat32, values.get(), 0, 1);
      out.scales[block] =
          loops.quantize(out.kind, values.get(), count, out.codes + out.bytes_for(first));
    }
  });
}

void dequantize(const QuantizedMatrix& source, const Rows& out) {
  parallel_ranges(out.rows, out.cols, [&](int64_t begin, int64_t end) {
    simd().expand(source, begin, 0, out.row_range(begin, end - begin));
  });
}

PanelPlace QuantizedFactor::in_matrix(const PanelPlace& place) const {
  return transposed_ ? PanelPlace{place.col, place.cols, place.row, place.rows} : place;
}

Panels QuantizedFactor::panel(const PanelPlace& place, Type precision, Word* spare) const {
  const auto [row, rows, col, cols, once] = in_matrix(place);
  if (!transposed_ && precision == Type::kFloat32 && cols == simd().panel_width) {
    simd().expand(matrix_, row, col, {spare, rows, cols, cols});  // Already a panel's layout.
    return {spare, cols, 0};
  }
  thread_local arena::Scratch<float> scratch;
  const Rows values{scratch.reserve(rows * (cols + 16)), rows, cols, cols + 16};
  simd().expand(matrix_, row, col, values);
  return pack_right(transposed_ ? values.matrix().transposed() : values.matrix(), precision, spare);
}

Upcoming QuantizedFactor::memory(const PanelPlace& place) const {
  const auto [row, rows, col, cols, once] = in_matrix(place);
  return {
      reinterpret_cast<const char*>(matrix_.codes) + matrix_.bytes_for(row * matrix_.cols + col),
      matrix_.bytes_for(cols), matrix_.bytes_for(matrix_.cols), rows};
}

}  // namespace hone::kernels::cpu
