#pragma once

#include <algorithm>
#include <vector>

#include "hone/backends/cpu/kernels/attention.h"
#include "hone/backends/cpu/kernels/pack.h"

// What both passes of attention share. They work on transposed scores, keys by queries: the softmax
// then sums along vectors, and every product reads the scores without transposing them.
namespace hone::kernels::cpu {

// Whole panels on every CPU. A block computes half its width in hidden scores, so it is no wider.
inline constexpr int64_t kQueryBlock = 64;
// A block of scores is 40 KiB, about a first-level cache.
inline constexpr int64_t kKeyBlock = 128;
// Of whatever has a column for each query. Rows a power of two apart would share cache sets.
inline constexpr int64_t kQueryStride = kQueryBlock + 16;

// Consecutive rows of one segment; `offset` counts from its first token.
struct Span {
  int64_t segment;
  int64_t offset;
  int64_t count;
};

// Each segment's tokens from row `first` on, cut into spans of at most `size`.
std::vector<Span> spans_of(const Attention& problem, int64_t first, int64_t size);
std::vector<Span> query_spans(const Attention& problem);

// For the profile: so many products of each query with the keys that it sees.
void count_products(const Attention& problem, int products);

void clear(const Rows& rows);

// Keys or values, packed for each segment and head as the left factor of a product.
class PackedHeads {
 public:
  enum class Depth { kFeatures, kTokens };

  PackedHeads(const Attention& problem, const Matrix& source, Depth depth);

  LeftWords at(const Span& keys, int64_t head) const;

 private:
  struct Part {
    int64_t start;
    int64_t stride;
  };

  int64_t start_of(const Span& keys, int64_t head) const;

  int64_t heads_;
  Depth depth_;
  Type precision_;
  std::vector<Part> parts_;
  arena::Buffer<Word> words_{nullptr, arena::release};
};

// One head's block of queries, and the keys that it sees.
class QueryBlock {
 public:
  QueryBlock(const Attention& problem, const Span& queries, int64_t head)
      : problem_(problem), queries_(queries), head_(head) {}

  int64_t size() const { return queries_.count; }
  int64_t key_head() const {
    return head_ / (problem_.inputs.query.cols / problem_.inputs.key.cols);
  }

  // This block's part of something shaped like the queries.
  template <class View>
  View of(const View& all) const {
    return all.row_range(first_row(), size())
        .col_range(head_ * problem_.head_size, problem_.head_size);
  }
  float* log_sums() const { return problem_.log_sums[head_] + first_row(); }

  // `buffer` as rows with a column for each query, in whole vectors.
  Rows columns(float* buffer, int64_t rows) const {
    return {buffer, rows, round_up(size(), simd().lanes), kQueryStride};
  }

  // Calls visit(keys, distance), with how far the first key lies before the first query. The keys
  // come in the order of their rows.
  template <class Visit>
  void for_key_blocks(const Visit& visit) const {
    visit_segment(queries_.segment, queries_.offset + size(), queries_.offset, visit);
  }

  // Fills `buffer`. With a soft cap, `slopes` gets its derivatives unless it is null.
  ScoreBlock scores(const LeftWords& keys, const Panels& queries, int64_t count, int64_t distance,
                    float* buffer, float* slopes) const;

  // Applies the dropout mask to `values`, which has a row for each of `keys`.
  void drop(const Span& keys, const Rows& values) const;

  void multiply(const LeftWords& left, const Panels& right, int64_t depth, const Rows& out,
                const Epilogue& epilogue = {}) const;
  // Whether the softmax can write its results as factors, since nothing changes them after it.
  bool writes_pairs() const {
    return problem_.precision == Type::kBFloat16 && problem_.dropout == 0 && problem_.soft_cap == 0;
  }
  // `values`, which came from columns(), as a right factor. With writes_pairs(), `pairs` has it
  // already; otherwise it may be put there.
  Panels by_key(const Rows& values, PairedScores pairs) const;
  // Transposes `sums` into this block's part of `all`.
  void write(const Rows& sums, const Rows& all) const;

 private:
  template <class Visit>
  void visit_segment(int64_t segment, int64_t end, int64_t distance, const Visit& visit) const {
    const int64_t oldest = problem_.window > 0 ? distance + 1 - problem_.window : 0;
    const int64_t parent = problem_.segments[segment].parent;
    if (parent != data::Segment::kNoParent) {
      const int64_t length = problem_.segments[parent].length;
      visit_segment(parent, length, distance + length, visit);
    }
    for (int64_t offset = std::max<int64_t>(oldest, 0) / kQueryBlock * kQueryBlock;
         offset < end && oldest < end; offset += kKeyBlock) {
      visit(Span{segment, offset, std::min(kKeyBlock, end - offset)}, distance - offset);
    }
  }

  int64_t first_row() const {
    const int64_t cached = problem_.inputs.key.rows - problem_.inputs.query.rows;
    return problem_.segments[queries_.segment].begin + queries_.offset - cached;
  }

  const Attention& problem_;
  Span queries_;
  int64_t head_;
};

}  // namespace hone::kernels::cpu
