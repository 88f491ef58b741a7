#include "hone/backends/cpu/kernels/attention/blocks.h"

#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {

std::vector<Span> spans_of(const Attention& problem, int64_t first, int64_t size) {
  std::vector<Span> spans;
  for (int64_t s = 0; s < std::ssize(problem.segments); ++s) {
    const data::Segment& segment = problem.segments[s];
    for (int64_t offset = std::max<int64_t>(first - segment.begin, 0); offset < segment.length;
         offset += size) {
      spans.push_back({s, offset, std::min(size, segment.length - offset)});
    }
  }
  return spans;
}

std::vector<Span> query_spans(const Attention& problem) {
  return spans_of(problem, problem.inputs.key.rows - problem.inputs.query.rows, kQueryBlock);
}

void count_products(const Attention& problem, int products) {
  double pairs = 0;
  for (const Span& span : query_spans(problem)) {
    QueryBlock(problem, span, 0).for_key_blocks([&](const Span& keys, int64_t distance) {
      const int64_t end = distance + span.count / 2 + 1;  // For the query in the middle.
      const int64_t begin = problem.window > 0 ? end - problem.window : 0;
      pairs += span.count * (std::clamp<int64_t>(end, 0, keys.count) -
                             std::clamp<int64_t>(begin, 0, keys.count));
    });
  }
  const auto& [query, key, value] = problem.inputs;
  profile::Zone::count(2.0 * products * pairs * query.cols,
                       4.0 * products * (query.rows * query.cols + key.rows * key.cols));
}

void clear(const Rows& rows) {
  for (int64_t row = 0; row < rows.rows; ++row) std::fill_n(rows[row], rows.cols, 0.F);
}

PackedHeads::PackedHeads(const Attention& problem, const Matrix& source, Depth depth)
    : heads_(source.cols / problem.head_size), depth_(depth), precision_(problem.precision) {
  const auto oriented = [&](int64_t row, int64_t count, int64_t head) {
    const Matrix part =
        source.row_range(row, count).col_range(head * problem.head_size, problem.head_size);
    return depth == Depth::kFeatures ? part : part.transposed();
  };
  int64_t size = 0;
  for (const data::Segment& segment : problem.segments) {
    const Matrix part = oriented(segment.begin, segment.length, 0);
    for (int64_t head = 0; head < heads_; ++head) {
      parts_.push_back({size, left_stride(part.cols, precision_)});
      size += left_size(part.rows, part.cols, precision_);
    }
  }
  words_ = arena::buffer<Word>(size);
  const std::vector<Span> spans = spans_of(problem, 0, kKeyBlock);
  parallel_tasks(std::ssize(spans) * heads_, [&](int64_t task) {
    const Span& span = spans[task / heads_];
    const int64_t head = task % heads_;
    simd().to_words(oriented(problem.segments[span.segment].begin + span.offset, span.count, head),
                    precision_, words_.get() + start_of(span, head), at(span, head).row_stride, 1);
  });
}

int64_t PackedHeads::start_of(const Span& keys, int64_t head) const {
  const auto [start, stride] = parts_[keys.segment * heads_ + head];
  return start +
         (depth_ == Depth::kFeatures ? keys.offset * stride : words_for(keys.offset, precision_));
}

LeftWords PackedHeads::at(const Span& keys, int64_t head) const {
  return {words_.get() + start_of(keys, head), parts_[keys.segment * heads_ + head].stride};
}

ScoreBlock QueryBlock::scores(const LeftWords& keys, const Panels& queries, int64_t count,
                              int64_t distance, float* buffer, float* slopes) const {
  const Rows products = columns(buffer, count);
  const bool is_capped = problem_.soft_cap > 0;
  // Tile registers are stored fastest as they are, so the softmax scales where it can.
  const bool scales_now = is_capped || problem_.scale <= 0;
  multiply(keys, queries, problem_.head_size, products, {scales_now ? problem_.scale : 1});
  for (int64_t key = 0; is_capped && key < count; ++key) {
    simd().soft_cap(products[key], products.cols, problem_.soft_cap, columns(slopes, count)[key]);
  }
  return {products, scales_now ? 1 : problem_.scale, distance, problem_.window};
}

void QueryBlock::drop(const Span& keys, const Rows& values) const {
  if (problem_.dropout == 0) return;
  int64_t place = keys.offset;
  for (int64_t above = problem_.segments[keys.segment].parent; above != data::Segment::kNoParent;
       above = problem_.segments[above].parent) {
    place += problem_.segments[above].length;
  }
  const uint64_t* of_queries = &problem_.dropout_keys[head_ * problem_.log_sums.cols + first_row()];
  for (int64_t key = 0; key < keys.count; ++key) {
    simd().dropout_column(values[key], of_queries, place + key, problem_.dropout, size());
  }
}

void QueryBlock::multiply(const LeftWords& left, const Panels& right, int64_t depth,
                          const Rows& out, const Epilogue& epilogue) const {
  const Factors factors{left, right, words_for(depth, problem_.precision)};
  simd().multiply({&factors, 1}, problem_.precision, epilogue, out, {});
}

Panels QueryBlock::by_key(const Rows& values, PairedScores pairs) const {
  const Type precision = problem_.precision;
  if (precision == Type::kFloat32) return {values.data, values.stride, simd().panel_width};
  if (!writes_pairs())
    simd().to_words(values.matrix().transposed(), precision, pairs, 1, values.stride);
  std::fill(pairs + words_for(values.rows, precision) * values.stride,
            pairs + padded_words(values.rows, precision) * values.stride, 0.F);
  return {pairs, values.stride, simd().panel_width};
}

void QueryBlock::write(const Rows& sums, const Rows& all) const {
  const Matrix by_query = sums.matrix().col_range(0, size()).transposed();
  const Rows out = of(all);
  if (out.cols % simd().lanes == 0) {
    simd().to_words(by_query, Type::kFloat32, out.data, out.stride, 1);
    return;
  }
  // Whole vectors would reach into the next head.
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) out[row][col] = sums[col][row];
  }
}

}  // namespace hone::kernels::cpu
