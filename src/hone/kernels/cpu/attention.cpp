#include "hone/kernels/cpu/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "hone/base/profile.h"
#include "hone/kernels/cpu/pack.h"
#include "hone/kernels/cpu/threads.h"

namespace hone::kernels::cpu {
namespace {

using data::Segment;

// A block of queries computes half its height in masked scores per row, so it is low; 48 is whole
// register tiles as rows and whole vectors as columns.
constexpr int64_t kQueryBlock = 48;
// Wide enough to spread the cost of each row's softmax, and whole panels on every CPU.
constexpr int64_t kKeyBlock = 256;
constexpr int64_t kWidestPanel = 64;
constexpr int64_t kScoreStride = kKeyBlock + 16;  // Rows a power of two apart share cache sets.

// Consecutive rows of one segment; `offset` counts from its first token.
struct Span {
  int64_t segment;
  int64_t offset;
  int64_t count;
};

// Some of a span's keys, counted from its first.
struct Visible {
  int64_t first;
  int64_t count;

  void clear_rest(float* row, const Span& keys) const {
    std::fill_n(row, first, 0.F);
    std::fill(row + first + count, row + keys.count, 0.F);
  }
};

// Keys or values, packed for each segment and head as the right factor of a product.
class PackedHeads {
 public:
  enum class Depth { kFeatures, kTokens };

  PackedHeads(const Attention& problem, const Rows& source, Depth depth)
      : heads_(source.cols / problem.head_size), depth_(depth), precision_(problem.precision) {
    std::vector<Matrix> parts;
    std::vector<int64_t> offsets = {0};
    for (const Segment& segment : problem.segments) {
      for (int64_t head = 0; head < heads_; ++head) {
        const Matrix part = source.matrix()
                                .row_range(segment.begin, segment.length)
                                .col_range(head * problem.head_size, problem.head_size);
        parts.push_back(depth == Depth::kTokens ? part : part.transposed());
        offsets.push_back(offsets.back() +
                          packed_size(parts.back().rows, parts.back().cols, precision_));
      }
    }
    words_ = arena::buffer<Word>(offsets.back());
    panels_.resize(parts.size());
    parallel_tasks(std::ssize(parts), [&](int64_t i) {
      panels_[i] = pack_right(parts[i], precision_, words_.get() + offsets[i]);
    });
  }

  Panels at(const Span& keys, int64_t head) const {
    const Panels& all = panels_[keys.segment * heads_ + head];
    return depth_ == Depth::kTokens ? all.from(words_for(keys.offset, precision_), 0)
                                    : all.from(0, keys.offset);
  }

 private:
  int64_t heads_;
  Depth depth_;
  Type precision_;
  arena::Buffer<Word> words_{nullptr, arena::release};
  std::vector<Panels> panels_;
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
  Rows of(const Rows& all) const {
    return all.row_range(first_row(), size())
        .col_range(head_ * problem_.head_size, problem_.head_size);
  }

  float* log_sums() const { return problem_.log_sums[head_] + first_row(); }

  // Calls visit(keys, distance), with how far the first key lies before the first query.
  template <class Visit>
  void for_key_blocks(const Visit& visit) const {
    int64_t distance = queries_.offset;
    int64_t end = queries_.offset + size();
    for (int64_t s = queries_.segment;;) {
      const int64_t oldest = outside_window(distance);
      for (int64_t offset = oldest / kWidestPanel * kWidestPanel; offset < end && oldest < end;
           offset += kKeyBlock) {
        visit(Span{s, offset, std::min(kKeyBlock, end - offset)}, distance - offset);
      }
      s = problem_.segments[s].parent;
      if (s == Segment::kNoParent) return;
      end = problem_.segments[s].length;
      distance += end;
    }
  }

  // The keys that are neither in the future of query `row` nor behind its window.
  Visible visible(int64_t row, const Span& keys, int64_t distance) const {
    const int64_t end = std::clamp<int64_t>(distance + row + 1, 0, keys.count);
    const int64_t first = std::min(outside_window(distance + row), end);
    return {first, end - first};
  }

  void multiply(const Rows& left, const Panels& right, const Rows& product,
                const Epilogue& epilogue) const {
    multiply(left.matrix(), right, product, epilogue);
  }

  void multiply(const Matrix& left, const Panels& right, const Rows& out,
                const Epilogue& epilogue) const {
    thread_local arena::Scratch<Word> scratch;
    const Type precision = problem_.precision;
    Word* spare = scratch.reserve(left_size(left.rows, left.cols, precision));
    const Factors factors{pack_left(left, precision, spare), right,
                          words_for(left.cols, precision)};
    simd().multiply({&factors, 1}, precision, epilogue, out, {});
  }

 private:
  // How many keys a query no longer sees, of those that start `distance` before it.
  int64_t outside_window(int64_t distance) const {
    return problem_.window > 0 ? std::max<int64_t>(distance + 1 - problem_.window, 0) : 0;
  }

  int64_t first_row() const {
    const int64_t cached = problem_.inputs.key.rows - problem_.inputs.query.rows;
    return problem_.segments[queries_.segment].begin + queries_.offset - cached;
  }

  const Attention& problem_;
  Span queries_;
  int64_t head_;
};

std::vector<Span> query_spans(const Attention& problem) {
  const int64_t cached = problem.inputs.key.rows - problem.inputs.query.rows;
  std::vector<Span> spans;
  for (int64_t s = 0; s < std::ssize(problem.segments); ++s) {
    const Segment& segment = problem.segments[s];
    for (int64_t offset = std::max<int64_t>(cached - segment.begin, 0); offset < segment.length;
         offset += kQueryBlock) {
      spans.push_back({s, offset, std::min(kQueryBlock, segment.length - offset)});
    }
  }
  return spans;
}

// Adds so many products of each query with the keys that it sees.
void count_products(const Attention& problem, int products) {
  double pairs = 0;
  for (const Span& span : query_spans(problem)) {
    const QueryBlock block(problem, span, 0);
    block.for_key_blocks([&](const Span& keys, int64_t distance) {
      const Visible middle = block.visible(block.size() / 2, keys, distance);
      pairs += block.size() * middle.count;
    });
  }
  const auto& [query, key, value] = problem.inputs;
  profile::Zone::count(2.0 * products * pairs * query.cols,
                       4.0 * products * (query.rows * query.cols + key.rows * key.cols));
}

void clear(const Rows& rows) {
  for (int64_t row = 0; row < rows.rows; ++row) std::fill_n(rows[row], rows.cols, 0.F);
}

// The softmax is taken a block of keys at a time: when a row's maximum rises, what it has summed
// so far is scaled down.
void attend(const Attention& problem, const QueryBlock& block, const PackedHeads& keys,
            const PackedHeads& values) {
  thread_local arena::Scratch<float> scratch;
  float* buffer = scratch.reserve(kQueryBlock * kScoreStride);
  const Simd& loops = simd();
  const Rows out = block.of(problem.out);
  std::array<SoftmaxSummary, kQueryBlock> totals{};
  totals.fill({std::numeric_limits<float>::lowest(), 0});
  clear(out);
  block.for_key_blocks([&](const Span& span, int64_t distance) {
    const Rows scores{buffer, block.size(), span.count, kScoreStride};
    block.multiply(block.of(problem.inputs.query), keys.at(span, block.key_head()), scores,
                   {problem.scale});
    for (int64_t row = 0; row < block.size(); ++row) {
      SoftmaxSummary& total = totals[row];
      const Visible visible = block.visible(row, span, distance);
      float* seen = scores[row] + visible.first;
      if (problem.soft_cap > 0) loops.soft_cap(seen, visible.count, problem.soft_cap, nullptr);
      const SoftmaxSummary part = loops.exponentiate(seen, visible.count, total.max);
      visible.clear_rest(scores[row], span);
      if (total.sum != 0 && part.max > total.max) {
        const float shrink = std::exp(total.max - part.max);
        loops.scale(out[row], out.cols, shrink);
        total.sum *= shrink;
      }
      total = {part.max, total.sum + part.sum};
    }
    block.multiply(scores, values.at(span, block.key_head()), out, {1, out});
  });
  for (int64_t row = 0; row < block.size(); ++row) {
    loops.scale(out[row], out.cols, 1 / totals[row].sum);
    block.log_sums()[row] = totals[row].max + std::log(totals[row].sum);
  }
}

class Backward {
 public:
  Backward(const Attention& problem, const Rows& out_grad, const QueryKeyValue& grads)
      : problem_(problem),
        out_grad_(out_grad),
        grads_(grads),
        keys_(problem, problem.inputs.key, PackedHeads::Depth::kFeatures),
        keys_by_token_(problem, problem.inputs.key, PackedHeads::Depth::kTokens),
        values_(problem, problem.inputs.value, PackedHeads::Depth::kFeatures),
        shares_(arena::buffer<float>(2 * grads.query.rows * grads.query.cols)) {}

  // A task is one query head of one tree of segments, so that no two write the same row and every
  // sum has a fixed order.
  void run() const {
    const std::vector<std::vector<Span>> trees = spans_by_tree();
    const int64_t heads = problem_.log_sums.rows;
    parallel_tasks(std::ssize(trees) * heads, [&](int64_t task) {
      const int64_t head = task % heads;
      for (const Span& span : trees[task / heads]) {
        clear(share(kKey, head, span));
        clear(share(kValue, head, span));
        propagate(QueryBlock(problem_, span, head), head);
      }
    });
    sum_shares(kKey, grads_.key);
    sum_shares(kValue, grads_.value);
  }

 private:
  enum Input { kKey, kValue };

  std::vector<std::vector<Span>> spans_by_tree() const {
    std::vector<std::vector<Span>> trees;
    std::vector<size_t> tree_of;
    for (const Segment& segment : problem_.segments) {
      tree_of.push_back(segment.parent == Segment::kNoParent ? trees.size()
                                                             : tree_of[segment.parent]);
      if (segment.parent == Segment::kNoParent) trees.emplace_back();
    }
    for (const Span& span : query_spans(problem_)) trees[tree_of[span.segment]].push_back(span);
    // Longest first, so that threads finish together.
    std::ranges::stable_sort(trees, std::greater(), &std::vector<Span>::size);
    return trees;
  }

  // One query head's share of the gradient of its keys or values.
  Rows share(Input input, int64_t head) const {
    const int64_t tokens = grads_.query.rows;
    const int64_t size = problem_.head_size;
    return {shares_.get() + (2 * head + input) * tokens * size, tokens, size, size};
  }
  Rows share(Input input, int64_t head, const Span& span) const {
    return share(input, head)
        .row_range(problem_.segments[span.segment].begin + span.offset, span.count);
  }

  void propagate(const QueryBlock& block, int64_t head) const {
    thread_local arena::Scratch<float> scratch;
    const Simd& loops = simd();
    const int64_t panel_size = packed_size(kQueryBlock, problem_.head_size, problem_.precision);
    constexpr int64_t kScores = kQueryBlock * kScoreStride;
    float* buffer = scratch.reserve(2 * kScores + 2 * panel_size);
    const Rows query = block.of(problem_.inputs.query);
    const Rows query_grad = block.of(grads_.query);
    const Rows out_grad = block.of(out_grad_);
    const Panels query_panels =
        pack_right(query.matrix(), problem_.precision, buffer + 2 * kScores);
    const Panels out_grad_panels =
        pack_right(out_grad.matrix(), problem_.precision, buffer + 2 * kScores + panel_size);
    std::array<float, kQueryBlock> mean_grads{};
    for (int64_t row = 0; row < block.size(); ++row) {
      mean_grads[row] = loops.dot(block.of(problem_.out)[row], out_grad[row], out_grad.cols);
    }
    const float cap = problem_.soft_cap;
    std::array<float, kKeyBlock> slopes{};
    clear(query_grad);
    block.for_key_blocks([&](const Span& span, int64_t distance) {
      const Rows scores{buffer, block.size(), span.count, kScoreStride};
      const Rows score_grads{buffer + kScores, block.size(), span.count, kScoreStride};
      block.multiply(query, keys_.at(span, block.key_head()), scores, {problem_.scale});
      block.multiply(out_grad, values_.at(span, block.key_head()), score_grads, {});
      for (int64_t row = 0; row < block.size(); ++row) {
        const Visible visible = block.visible(row, span, distance);
        float* seen = scores[row] + visible.first;
        float* seen_grads = score_grads[row] + visible.first;
        if (cap > 0) loops.soft_cap(seen, visible.count, cap, slopes.data());
        loops.softmax_backward(seen, seen_grads, visible.count, block.log_sums()[row],
                               mean_grads[row]);
        if (cap > 0) loops.scale_each(seen_grads, visible.count, slopes.data());
        visible.clear_rest(scores[row], span);
        visible.clear_rest(score_grads[row], span);
      }
      const Rows key_grad = share(kKey, head, span);
      const Rows value_grad = share(kValue, head, span);
      block.multiply(scores.matrix().transposed(), out_grad_panels, value_grad, {1, value_grad});
      block.multiply(score_grads.matrix().transposed(), query_panels, key_grad,
                     {problem_.scale, key_grad});
      block.multiply(score_grads, keys_by_token_.at(span, block.key_head()), query_grad,
                     {problem_.scale, query_grad});
    });
  }

  void sum_shares(Input input, const Rows& grad) const {
    const int64_t size = problem_.head_size;
    const int64_t group = grads_.query.cols / grad.cols;
    parallel_ranges(grad.rows, grads_.query.cols, [&](int64_t begin, int64_t end) {
      clear(grad.row_range(begin, end - begin));
      for (int64_t head = 0; head < problem_.log_sums.rows; ++head) {
        for (int64_t row = begin; row < end; ++row) {
          simd().add(share(input, head)[row], size, grad[row] + head / group * size);
        }
      }
    });
  }

  const Attention& problem_;
  Rows out_grad_;
  QueryKeyValue grads_;
  PackedHeads keys_;
  PackedHeads keys_by_token_;
  PackedHeads values_;
  arena::Buffer<float> shares_;
};

}  // namespace

void attention(const Attention& problem) {
  const profile::Zone zone("attention");
  count_products(problem, 2);
  const PackedHeads keys(problem, problem.inputs.key, PackedHeads::Depth::kFeatures);
  const PackedHeads values(problem, problem.inputs.value, PackedHeads::Depth::kTokens);
  // A head's blocks of one segment run together, to share its keys in cache; short ones come last.
  std::vector<QueryBlock> blocks;
  const std::vector<Span> spans = query_spans(problem);
  for (auto first = spans.begin(); first != spans.end();) {
    const auto end = std::ranges::upper_bound(spans, first->segment, {}, &Span::segment);
    for (int64_t head = 0; head < problem.log_sums.rows; ++head) {
      for (auto span = end; span != first;) blocks.emplace_back(problem, *--span, head);
    }
    first = end;
  }
  parallel_tasks(std::ssize(blocks), [&](int64_t i) { attend(problem, blocks[i], keys, values); });
}

void attention_backward(const Attention& problem, const Rows& out_grad,
                        const QueryKeyValue& grads) {
  const profile::Zone zone("attention, backward");
  count_products(problem, 5);
  Backward(problem, out_grad, grads).run();
}

}  // namespace hone::kernels::cpu
