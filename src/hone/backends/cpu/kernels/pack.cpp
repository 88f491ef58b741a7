#include "hone/backends/cpu/kernels/pack.h"

#include <algorithm>
#include <bit>

#include "hone/backends/cpu/kernels/threads.h"

namespace hone::kernels::cpu {
namespace {

// A factor narrower than a panel, such as a LoRA matrix, gets one narrow panel.
Panels layout(int64_t depth, int64_t cols, Type precision, const Word* data) {
  const int64_t width = std::clamp(round_up(cols, simd().lanes), simd().lanes, simd().panel_width);
  return {data, width, width * padded_words(depth, precision)};
}

void pack_panel(const Matrix& part, Type precision, int64_t width, Word* out) {
  simd().to_words(part.transposed(), precision, out, 1, width);
  std::fill(out + words_for(part.rows, precision) * width,
            out + padded_words(part.rows, precision) * width, 0.F);
}

// The same layout for 16-bit numbers, left as they are: read as bf16, any 16 bits go through the
// vector loops unchanged, as the upper half of a word.
void gather_panel(Matrix part, int64_t width, uint16_t* out) {
  constexpr int64_t kRows = 64;  // Their words stay in the first-level cache.
  thread_local arena::Scratch<Word> scratch;
  Word* words = scratch.reserve(kRows * width);
  std::fill_n(words, kRows * width, 0.F);
  part.type = Type::kBFloat16;
  for (int64_t row = 0; row < part.rows; row += kRows, out += kRows * width) {
    const int64_t rows = std::min(kRows, part.rows - row);
    pack_panel(part.row_range(row, rows), Type::kFloat32, width, words);
#pragma omp simd
    for (int64_t i = 0; i < rows * width; ++i) out[i] = std::bit_cast<uint32_t>(words[i]) >> 16;
  }
}

bool is_readable_in_place(const Matrix& left) {
  // Down a column each step touches a new line; this many stay in the first-level cache.
  constexpr int64_t kShallow = 64;
  if (left.col_stride != 1) return left.cols <= kShallow;
  // Slices of rows that are whole pages apart compete for a few cache sets.
  constexpr int64_t kWordsPerPage = 1024;
  return left.row_stride % kWordsPerPage != 0 || left.cols <= kShallow;
}

}  // namespace

int64_t padded_words(int64_t depth, Type precision) {
  return round_up(words_for(depth, precision), simd().grain(precision).words);
}

int64_t packed_size(int64_t depth, int64_t cols, Type precision) {
  const Panels panels = layout(depth, cols, precision, nullptr);
  return ceil_div(cols, panels.width) * panels.panel_stride;
}

Panels pack_right(const Matrix& right, Type precision, Word* out) {
  const Panels panels = layout(right.rows, right.cols, precision, out);
  for (int64_t col = 0; col < right.cols; col += panels.width, out += panels.panel_stride) {
    pack_panel(right.col_range(col, std::min(panels.width, right.cols - col)), precision,
               panels.width, out);
  }
  return panels;
}

int64_t left_size(int64_t rows, int64_t depth, Type precision) {
  return round_up(rows, simd().grain(precision).rows) * left_stride(depth, precision);
}

// An odd number of cache lines, so that rows spread over all the sets of a cache.
int64_t left_stride(int64_t depth, Type precision) {
  constexpr int64_t kWordsPerLine = 16;
  return (ceil_div(words_for(depth, precision), kWordsPerLine) | 1) * kWordsPerLine;
}

LeftWords pack_left(const Matrix& left, Type precision, Word* spare) {
  if (precision == Type::kFloat32 && left.type == precision && is_readable_in_place(left)) {
    return {static_cast<const Word*>(left.data), left.row_stride, left.col_stride};
  }
  if (precision == Type::kBFloat16 && left.type == precision && left.col_stride == 1) {
    return {static_cast<const Word*>(left.data), left.row_stride / 2, 1};
  }
  const int64_t stride = left_stride(left.cols, precision);
  simd().to_words(left, precision, spare, stride, 1);
  return {spare, stride, 1};
}

PackedMatrix::PackedMatrix(const Matrix& right, Type precision)
    : stored_(right.type),
      precision_(precision),
      layout_(layout(right.rows, right.cols, precision, nullptr)),
      bytes_(arena::buffer<char>(packed_size(right.rows, right.cols, precision) / layout_.width *
                                 row_bytes())) {
  const int64_t width = layout_.width;
  parallel_ranges(ceil_div(right.cols, width), layout_.panel_stride,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t col = begin * width; col < end * width; col += width) {
                      const Matrix part = right.col_range(col, std::min(width, right.cols - col));
                      if (holds_words()) {
                        pack_panel(part, precision, width, reinterpret_cast<Word*>(row_at(0, col)));
                      } else {
                        gather_panel(part, width, reinterpret_cast<uint16_t*>(row_at(0, col)));
                      }
                    }
                  });
}

char* PackedMatrix::row_at(int64_t first, int64_t col) const {
  const int64_t panel_rows = layout_.panel_stride / layout_.width;
  return bytes_.get() +
         (col / layout_.width * panel_rows + words_for(first, precision_)) * row_bytes();
}

Panels PackedMatrix::panel(const PanelPlace& place, Type precision, Word* spare) const {
  const char* start = row_at(place.row, place.col);
  if (holds_words()) return {reinterpret_cast<const Word*>(start), layout_.width, 0};
  if (place.readers <= kMostStreamingRows && precision == Type::kFloat32) {
    return {reinterpret_cast<const Word*>(start), layout_.width, 0, stored_};
  }
  const int64_t size = place.rows * layout_.width;
  simd().to_words({start, stored_, 1, size, size, 1}, precision, spare, size, 1);
  return {spare, layout_.width, 0};
}

Upcoming PackedMatrix::memory(const PanelPlace& place) const {
  return {row_at(place.row, place.col), words_for(place.rows, precision_) * row_bytes(), 0, 1};
}

// Each stored panel that the place crosses gives some rows of the new one.
Panels PackedMatrix::Transposed::panel(const PanelPlace& place, Type precision, Word* spare) const {
  const int64_t stored_width = matrix_.layout_.width;
  const Panels panels = layout(place.rows, place.cols, precision, spare);
  for (int64_t done = 0; done < place.rows;) {
    const int64_t within = (place.row + done) % stored_width;
    const int64_t count = std::min(stored_width - within, place.rows - done);
    const Type type = matrix_.holds_words() ? Type::kFloat32 : matrix_.stored_;
    const Matrix words = Matrix{matrix_.row_at(place.col, place.row + done),
                                type,
                                stored_width,
                                words_for(place.cols, precision),
                                1,
                                stored_width}
                             .row_range(within, count);
    Word* out = spare + words_for(done, precision) * panels.width;
    if (precision == Type::kBFloat16) {
      simd().transpose_pairs(words, out, panels.width);
    } else {
      simd().to_words(words.transposed(), precision, out, 1, panels.width);
    }
    done += count;
  }
  std::fill(spare + words_for(place.rows, precision) * panels.width, spare + panels.panel_stride,
            0.F);
  return panels;
}

Upcoming PackedMatrix::Transposed::memory(const PanelPlace& place) const {
  const int64_t width = matrix_.layout_.width;
  return {matrix_.row_at(place.col, place.row),
          words_for(place.cols, matrix_.precision_) * matrix_.row_bytes(),
          matrix_.layout_.panel_stride / width * matrix_.row_bytes(),
          ceil_div(place.row % width + place.rows, width)};
}

}  // namespace hone::kernels::cpu
