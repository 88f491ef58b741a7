#include <algorithm>
#include <array>
#include <atomic>
#include <limits>
#include <thread>

#include "hone/backends/cpu/kernels/attention/blocks.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

// A task is a block of queries for a few heads that share their keys. Tasks that reach the same
// keys form a chain and add to those keys' gradients in its order, so every sum is the same on any
// number of threads, and no task needs a copy of the gradients.
namespace hone::kernels::cpu {
namespace {

// Their packed queries and gradients stay in a second-level cache of 512 KiB.
constexpr int64_t kMostHeadsInTask = 4;

struct QueryTask {
  Span queries;
  int64_t first_head;
  int64_t heads;
  bool starts_chain;
};

// The row before which a task, and all before it in its chain, have added what they will.
struct alignas(64) AddedRows {
  static constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

  std::atomic<int64_t> end = 0;

  void wait_for(int64_t row) const {
    while (end.load(std::memory_order_acquire) < row) std::this_thread::yield();
  }
  void pass(int64_t row) { end.store(row, std::memory_order_release); }
};

// One head's part of a task.
class HeadGradient {
 public:
  static int64_t floats(const Attention& problem) {
    const int64_t features = problem.head_size;
    return features * kQueryStride + 2 * packed_size(features, kQueryBlock, problem.precision) +
           2 * packed_size(kQueryBlock, features, problem.precision);
  }

  HeadGradient(const Attention& problem, const QueryBlock& block, const Rows& all_out_grads,
               float* spare)
      : problem_(problem), block_(block), query_grad_(block.columns(spare, problem.head_size)) {
    spare = query_grad_[query_grad_.rows];
    const auto packed = [&](const Matrix& factor) {
      const Panels panels = pack_right(factor, problem.precision, spare);
      spare += packed_size(factor.rows, factor.cols, problem.precision);
      return panels;
    };
    const Matrix query = block.of(problem.inputs.query);
    const Rows out_grad = block.of(all_out_grads);
    query_ = packed(query);
    query_by_feature_ = packed(query.transposed());
    out_grad_ = packed(out_grad.matrix());
    out_grad_by_feature_ = packed(out_grad.matrix().transposed());
    std::copy_n(block.log_sums(), block.size(), log_sums_.begin());
    // From the gradient as the products round it, so that the two cancel where one key has all
    // weight.
    simd().row_dots(out_grad, problem.precision, block.of(problem.out), mean_grads_.data());
    clear(query_grad_);
  }

  struct Keys {
    LeftWords keys;
    LeftWords keys_by_token;
    LeftWords values;
    Span span;
    int64_t distance;
    Rows key_grad;
    Rows value_grad;
  };

  // With `adds`, to what the two gradients hold.
  void propagate(const Keys& part, bool adds) const {
    thread_local arena::Scratch<float> scratch;
    constexpr int64_t kScores = kKeyBlock * kQueryStride;
    float* buffer = scratch.reserve(5 * kScores);
    const int64_t count = part.key_grad.rows;
    const Rows grads = block_.columns(buffer + kScores, count);
    const Rows slopes = block_.columns(buffer + 2 * kScores, count);
    // The two by query share their rows. Those by key take the place of gradients that have been
    // read.
    ScoreFactors factors;
    if (block_.writes_pairs()) factors = {slopes.data, slopes.data + kQueryBlock / 2, grads.data};
    const ScoreBlock weights =
        block_.scores(part.keys, query_by_feature_, count, part.distance, buffer, slopes.data);
    block_.multiply(part.values, out_grad_by_feature_, problem_.head_size, grads);
    block_.drop(part.span, grads);
    simd().attention_weights_backward(weights, log_sums_.data(), mean_grads_.data(), grads,
                                      factors);
    block_.drop(part.span, weights.scores);  // As the values met them.
    for (int64_t key = 0; problem_.soft_cap > 0 && key < count; ++key) {
      simd().scale_each(grads[key], grads.cols, slopes[key]);
    }
    const auto sum_over_queries = [&](const Rows& values, const Word* pairs, const Panels& right,
                                      const Rows& out, float scale) {
      const LeftWords left = pairs != nullptr
                                 ? LeftWords{pairs, kQueryStride}
                                 : pack_left(values.matrix().col_range(0, block_.size()),
                                             problem_.precision, buffer + 3 * kScores);
      block_.multiply(left, right, block_.size(), out, {scale, adds ? out : Rows{}});
    };
    sum_over_queries(weights.scores, factors.weights_by_query, out_grad_, part.value_grad, 1);
    sum_over_queries(grads, factors.grads_by_query, query_, part.key_grad, problem_.scale);
    const Panels grads_by_key =
        block_.by_key(grads, block_.writes_pairs() ? grads.data : buffer + 3 * kScores);
    block_.multiply(part.keys_by_token, grads_by_key, count, query_grad_,
                    {problem_.scale, query_grad_});
  }

  void write(const Rows& all_query_grads) const { block_.write(query_grad_, all_query_grads); }

 private:
  const Attention& problem_;
  QueryBlock block_;
  Rows query_grad_;  // Transposed.
  Panels query_;
  Panels query_by_feature_;
  Panels out_grad_;
  Panels out_grad_by_feature_;
  std::array<float, kQueryBlock> log_sums_{};
  std::array<float, kQueryBlock> mean_grads_{};
};

// The segments of each, with its root first.
std::vector<std::vector<int64_t>> segments_by_tree(std::span<const data::Segment> segments) {
  std::vector<std::vector<int64_t>> trees;
  std::vector<size_t> tree_of;
  for (const data::Segment& segment : segments) {
    const bool is_root = segment.parent == data::Segment::kNoParent;
    if (is_root) trees.emplace_back();
    tree_of.push_back(is_root ? trees.size() - 1 : tree_of[segment.parent]);
    trees[tree_of.back()].push_back(std::ssize(tree_of) - 1);
  }
  return trees;
}

// For the queries' gradients. A query's scores' gradients add up to zero, so what its keys have in
// common adds nothing. In 16 bits they do not quite, and Pythia's keys have so much in common that
// the rest would drown. So each tree of segments loses the mean of its root's keys.
PackedHeads centred_keys(const Attention& problem) {
  const Matrix& keys = problem.inputs.key;
  if (problem.precision == Type::kFloat32 || problem.soft_cap > 0 || problem.has_sinks)
    return {problem, keys, PackedHeads::Depth::kTokens};
  const int64_t stride = left_stride(keys.cols, Type::kFloat32);
  const auto buffer = arena::buffer<float>(keys.rows * stride);
  const Rows centred{buffer.get(), keys.rows, keys.cols, stride};
  const std::vector<std::vector<int64_t>> trees = segments_by_tree(problem.segments);
  parallel_tasks(std::ssize(trees), [&](int64_t tree) {
    std::vector<float> shift(keys.cols);
    const Rows shifts{shift.data(), 0, keys.cols, 0};
    for (const int64_t index : trees[tree]) {
      const data::Segment& segment = problem.segments[index];
      const Rows own = centred.row_range(segment.begin, segment.length);
      simd().to_words(keys.row_range(segment.begin, own.rows), Type::kFloat32, own.data, stride, 1);
      if (index == trees[tree].front()) {
        simd().add_rows(own, shifts);
        simd().scale(shift.data(), keys.cols, -1.F / std::max(segment.length, 1));
      }
      simd().add_rows(shifts.row_range(0, own.rows), own);
    }
  });
  return {problem, centred.matrix(), PackedHeads::Depth::kTokens};
}

class Backward {
 public:
  Backward(const Attention& problem, const Rows& out_grad, const QueryKeyValue<Rows>& grads)
      : problem_(problem),
        out_grad_(out_grad),
        grads_(grads),
        keys_(problem, problem.inputs.key, PackedHeads::Depth::kFeatures),
        keys_by_token_(centred_keys(problem)),
        values_(problem, problem.inputs.value, PackedHeads::Depth::kFeatures) {}

  void run() const {
    parallel_ranges(grads_.key.rows, 2 * grads_.key.cols, [&](int64_t begin, int64_t end) {
      clear(grads_.key.row_range(begin, end - begin));
      clear(grads_.value.row_range(begin, end - begin));
    });
    std::vector<QueryTask> tasks;
    const std::vector<int64_t> ends = plan_chains(tasks);
    std::vector<AddedRows> added(tasks.size());
    const AddedRows nothing_before{AddedRows::kAll};
    parallel_chains(ends, [&](int64_t i) {
      const AddedRows& before = tasks[i].starts_chain ? nothing_before : added[i - 1];
      try {
        propagate(tasks[i], before, added[i]);
      } catch (...) {
        added[i].pass(AddedRows::kAll);  // Or the rest of the chain would wait for ever.
        throw;
      }
      before.wait_for(AddedRows::kAll);
      added[i].pass(AddedRows::kAll);
    });
  }

 private:
  std::vector<std::vector<Span>> spans_by_tree() const {
    const std::vector<Span> all = query_spans(problem_);
    std::vector<std::vector<Span>> trees;
    for (const std::vector<int64_t>& tree : segments_by_tree(problem_.segments)) {
      std::vector<Span>& spans = trees.emplace_back();
      for (const int64_t segment : tree)
        std::ranges::copy(std::ranges::equal_range(all, segment, {}, &Span::segment),
                          std::back_inserter(spans));
    }
    return trees;
  }

  // One chain for each tree of segments and each head of keys. Returns where they end.
  std::vector<int64_t> plan_chains(std::vector<QueryTask>& tasks) const {
    const int64_t group = grads_.query.cols / grads_.key.cols;
    const int64_t even = ceil_div(group, ceil_div(group, kMostHeadsInTask));
    std::vector<int64_t> ends;
    for (const std::vector<Span>& tree : spans_by_tree()) {
      for (int64_t first = 0; first < problem_.log_sums.rows; first += group) {
        const size_t start = tasks.size();
        for (const Span& span : tree) {
          for (int64_t head = 0; head < group; head += even) {
            tasks.push_back(
                {span, first + head, std::min(even, group - head), tasks.size() == start});
          }
        }
        ends.push_back(std::ssize(tasks));
      }
    }
    return ends;
  }

  void propagate(const QueryTask& task, const AddedRows& before, AddedRows& added) const {
    thread_local arena::Scratch<float> scratch;
    thread_local std::vector<HeadGradient> heads;
    const int64_t features = problem_.head_size;
    const int64_t stride = left_stride(2 * features, Type::kFloat32);
    const int64_t head_floats = HeadGradient::floats(problem_);
    float* buffer = scratch.reserve(kKeyBlock * stride + kMostHeadsInTask * head_floats);
    heads.clear();
    for (int64_t i = 0; i < task.heads; ++i) {
      heads.emplace_back(problem_, QueryBlock(problem_, task.queries, task.first_head + i),
                         out_grad_, buffer + kKeyBlock * stride + i * head_floats);
    }
    const QueryBlock block(problem_, task.queries, task.first_head);
    const int64_t head = block.key_head();
    block.for_key_blocks([&](const Span& span, int64_t distance) {
      const HeadGradient::Keys part{keys_.at(span, head),
                                    keys_by_token_.at(span, head),
                                    values_.at(span, head),
                                    span,
                                    distance,
                                    {buffer, span.count, features, stride},
                                    {buffer + features, span.count, features, stride}};
      for (size_t i = 0; i < heads.size(); ++i) heads[i].propagate(part, i > 0);
      const int64_t first = problem_.segments[span.segment].begin + span.offset;
      before.wait_for(first + span.count);
      const auto own = [&](const Rows& all) {
        return all.row_range(first, span.count).col_range(head * features, features);
      };
      simd().add_rows(part.key_grad, own(grads_.key));
      simd().add_rows(part.value_grad, own(grads_.value));
      added.pass(first + span.count);
    });
    for (const HeadGradient& gradient : heads) gradient.write(grads_.query);
  }

  const Attention& problem_;
  Rows out_grad_;
  QueryKeyValue<Rows> grads_;
  PackedHeads keys_;
  PackedHeads keys_by_token_;
  PackedHeads values_;
};

}  // namespace

void attention_backward(const Attention& problem, const Rows& out_grad,
                        const QueryKeyValue<Rows>& grads) {
  const profile::Zone zone("attention, backward");
  count_products(problem, 5);
  Backward(problem, out_grad, grads).run();
}

}  // namespace hone::kernels::cpu
