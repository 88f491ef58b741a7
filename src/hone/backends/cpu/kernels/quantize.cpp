#include "hone/backends/cpu/kernels/quantize.h"

#include <algorithm>
#include <bit>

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

// Whether each column of the place begins with a word of codes, and with the same place in a block.
bool QuantizedFactor::has_whole_words(const PanelPlace& place) const {
  constexpr int64_t kMostCodesInWord = 8;
  return transposed_ && place.cols == simd().panel_width && matrix_.cols % matrix_.block == 0 &&
         (place.row | place.rows | matrix_.block) % kMostCodesInWord == 0;
}

// Transposing the codes is an eighth or a quarter of the work of transposing their values.
Panels QuantizedFactor::coded_panel(const PanelPlace& place, Word* spare) const {
  const int64_t width = place.cols;
  const int64_t words = matrix_.bytes_for(place.rows) / 4;
  const uint8_t* codes = matrix_.codes + matrix_.bytes_for(place.col * matrix_.cols + place.row);
  simd().to_words({codes, Type::kFloat32, width, words, matrix_.bytes_for(matrix_.cols) / 4},
                  Type::kFloat32, spare, 1, width);

  const int64_t blocks_in_row = matrix_.cols / matrix_.block;
  const int64_t first = place.row % matrix_.block;
  const float* stored = matrix_.scales + place.col * blocks_in_row + place.row / matrix_.block;
  float* scales = spare + words * width;
  simd().to_words(
      {stored, Type::kFloat32, width, ceil_div(first + place.rows, matrix_.block), blocks_in_row},
      Type::kFloat32, scales, 1, width);
  const int32_t block_bits = std::bit_width(static_cast<uint64_t>(matrix_.block - 1));
  return {spare, width, 0, Type::kFloat32, {scales, matrix_.kind, block_bits, first}};
}

Panels QuantizedFactor::panel(const PanelPlace& place, Type precision, Word* spare) const {
  // With more rows, decoding once is cheaper than decoding in each tile.
  constexpr int64_t kMostDecodingRows = 8;
  thread_local arena::Scratch<float> scratch;
  if (has_whole_words(place)) {
    const int64_t words = padded_words(place.rows, precision);
    if (place.readers <= kMostDecodingRows && precision != Type::kFloat16 &&
        simd().grain(precision).words == 1)
      return coded_panel(place, spare);
    simd().decode_panel(coded_panel(place, scratch.reserve(place.rows * place.cols)), place.rows,
                        precision, spare);
    std::fill(spare + words_for(place.rows, precision) * place.cols, spare + words * place.cols,
              0.F);
    return {spare, place.cols, 0};
  }
  const auto [row, rows, col, cols, readers] = in_matrix(place);
  if (!transposed_ && precision == Type::kFloat32 && cols == simd().panel_width) {
    simd().expand(matrix_, row, col, {spare, rows, cols, cols});  // Already a panel's layout.
    return {spare, cols, 0};
  }
  const Rows values{scratch.reserve(rows * (cols + 16)), rows, cols, cols + 16};
  simd().expand(matrix_, row, col, values);
  return pack_right(transposed_ ? values.matrix().transposed() : values.matrix(), precision, spare);
}

Upcoming QuantizedFactor::memory(const PanelPlace& place) const {
  const auto [row, rows, col, cols, readers] = in_matrix(place);
  return {
      reinterpret_cast<const char*>(matrix_.codes) + matrix_.bytes_for(row * matrix_.cols + col),
      matrix_.bytes_for(cols), matrix_.bytes_for(matrix_.cols), rows};
}

}  // namespace hone::kernels::cpu
