#include "hone/backends/cpu/kernels/delta_rule.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {

namespace {

constexpr int32_t kDeltaChunk = 64;
constexpr int64_t kWidestTile = 64;
using TileRow = std::array<float, kWidestTile>;

// A root segment and its descendants, cut into chunks that are each other's parents.
using Tree = std::vector<data::Segment>;

std::vector<Tree> trees_of(std::span<const data::Segment> segments) {
  std::vector<Tree> trees;
  std::vector<std::pair<size_t, int32_t>> ends;  // Each segment's tree, and its last chunk there.
  for (const data::Segment& segment : segments) {
    const bool is_root = segment.parent == data::Segment::kNoParent;
    auto [tree, last] = is_root ? std::pair(trees.size(), segment.parent) : ends[segment.parent];
    if (is_root) trees.emplace_back();
    for (int32_t begin = segment.begin; begin < segment.end(); begin += kDeltaChunk) {
      trees[tree].push_back({begin, std::min(kDeltaChunk, segment.end() - begin), last});
      last = static_cast<int32_t>(trees[tree].size()) - 1;
    }
    ends.emplace_back(tree, last);
  }
  return trees;
}

// Calls visit(first column, columns).
template <class Visit>
void for_each_tile(int64_t width, const Visit& visit) {
  const int64_t most = std::min(4 * simd().lanes, kWidestTile);
  for (int64_t first = 0; first < width; first += most) visit(first, std::min(most, width - first));
}

// One tile of a state for each chunk of a tree.
class StateTiles {
 public:
  StateTiles(const Tree& tree, int64_t rows, int64_t cols)
      : tree_(tree),
        rows_(rows),
        cols_(cols),
        values_(arena::buffer<float>(std::ssize(tree) * rows * cols)) {}

  int64_t size() const { return rows_ * cols_; }
  Rows operator[](int64_t chunk) const {
    return {values_.get() + chunk * size(), rows_, cols_, cols_};
  }

  // Calls run(chunk's number, tile), with the state at the end of its parent.
  template <class Run>
  void forwards(const Run& run) const {
    for (int64_t i = 0; i < std::ssize(tree_); ++i) {
      if (tree_[i].parent == data::Segment::kNoParent) {
        std::fill_n((*this)[i].data, size(), 0.F);
      } else {
        std::copy_n((*this)[tree_[i].parent].data, size(), (*this)[i].data);
      }
      run(i, (*this)[i]);
    }
  }

  // The same with the sum of what its children have left.
  template <class Run>
  void backwards(const Run& run) const {
    std::fill_n(values_.get(), std::ssize(tree_) * size(), 0.F);
    for (int64_t i = std::ssize(tree_) - 1; i >= 0; --i) {
      run(i, (*this)[i]);
      if (tree_[i].parent != data::Segment::kNoParent)
        simd().add((*this)[i].data, size(), (*this)[tree_[i].parent].data);
    }
  }

 private:
  const Tree& tree_;
  int64_t rows_, cols_;
  arena::Buffer<float> values_;
};

// One head's columns of each tensor.
struct DeltaHead {
  DeltaHead(const DeltaRule& problem, int64_t head)
      : index(head),
        heads(problem.in.strength.cols),
        query(of_keys(problem.in.query, problem.key_size)),
        key(of_keys(problem.in.key, problem.key_size)),
        value(own(problem.in.value)),
        log_decay(own(problem.in.log_decay)),
        strength(own(problem.in.strength)),
        errors(own(problem.errors)) {}

  Rows own(const Rows& all) const {
    return all.col_range(index * (all.cols / heads), all.cols / heads);
  }
  Rows of_keys(const Rows& all, int64_t size) const {
    return all.col_range(index / (heads * size / all.cols) * size, size);
  }
  // Products with less would be denormals, which are slow.
  float decay(int64_t token) const {
    return *log_decay[token] < -60 ? 0 : std::exp(*log_decay[token]);
  }

  // `state` has the columns from `first` on.
  void run(const data::Segment& chunk, int64_t first, const Rows& state, const Rows& out) const {
    const Simd& loops = simd();
    TileRow known;
    TileRow written;
    loops.update_state({.reads = {{{key[chunk.begin], known.data()}}}}, state);
    for (int64_t t = chunk.begin; t < chunk.end(); ++t) {
      const float kept = decay(t);
      for (int64_t i = 0; i < state.cols; ++i) {
        errors[t][first + i] = value[t][first + i] - kept * known[i];
        written[i] = *strength[t] * errors[t][first + i];
      }
      const float* next_key = t + 1 < chunk.end() ? key[t + 1] : nullptr;
      loops.update_state({kept,
                          {{{key[t], written.data()}}},
                          {{{query[t], out[t] + first}, {next_key, known.data()}}}},
                         state);
    }
  }

  int64_t index, heads;
  Rows query, key, value, log_decay, strength, errors;
};

// With D the gradient of the state after a token, and a that token's decay:
//   D = a' (D' - key' value_grad'^T) + query out_grad^T, where ' marks the next token;
//   value_grad = strength D^T key;  key_grad = strength D error - a S_before value_grad.
// The decay's gradient is exact at the start of a chunk, and then a running sum. Its terms leave
// out what a token reads of its own write, which would cancel, and drown a strong decay in
// rounding.
class DeltaGradients {
 public:
  DeltaGradients(const DeltaHead& head, const Tree& tree, const Rows& out_grad,
                 const DeltaTensors& grads)
      : head_(head),
        tree_(tree),
        out_grad_(head.own(out_grad)),
        grads_{head.own(grads.query), head.own(grads.key), head.own(grads.value),
               head.own(grads.log_decay), head.own(grads.strength)},
        pull_(head.value.cols) {}

  void run() {
    for (const data::Segment& chunk : tree_) {
      for (int64_t t = chunk.begin; t < chunk.end(); ++t)
        *grads_.strength[t] = *grads_.log_decay[t] = 0;
    }
    for_each_tile(head_.value.cols, [&](int64_t first, int64_t cols) {
      StateTiles(tree_, head_.key.cols, cols).backwards([&](int64_t i, const Rows& tile) {
        of_values(tree_[i], first, tile);
      });
    });
    for_each_tile(head_.key.cols, [&](int64_t first, int64_t cols) {
      const StateTiles gradients(tree_, head_.value.cols, cols);
      gradients.backwards([&](int64_t i, const Rows& tile) { of_keys(tree_[i], first, tile); });
      StateTiles(tree_, head_.value.cols, cols).forwards([&](int64_t i, const Rows& tile) {
        *grads_.log_decay[tree_[i].begin] +=
            loops_.dot(gradients[i].data, tile.data, gradients.size());
        of_queries(tree_[i], first, tile);
      });
    });
    for (const data::Segment& chunk : tree_) {
      for (int64_t t = chunk.begin + 1; t < chunk.end(); ++t)
        *grads_.log_decay[t] += *grads_.log_decay[t - 1];
    }
  }

 private:
  // -decay * value_grad, from the column `first` on. It lasts until the next call.
  const float* pull(int64_t t, int64_t first, int64_t count) {
    const float factor = -head_.decay(t);
    for (int64_t i = 0; i < count; ++i) pull_[i] = factor * grads_.value[t][first + i];
    return pull_.data();
  }

  // On a tile of D.
  void of_values(const data::Segment& chunk, int64_t first, const Rows& tile) {
    StateUpdate update;
    for (int64_t t = chunk.end() - 1; t >= chunk.begin; --t) {
      float* grad = grads_.value[t] + first;
      update.writes[0] = {head_.query[t], out_grad_[t] + first};
      update.reads[0] = {head_.key[t], grad};
      loops_.update_state(update, tile);
      *grads_.strength[t] += loops_.dot(grad, head_.errors[t] + first, tile.cols);
      loops_.scale(grad, tile.cols, *head_.strength[t]);
      update.decay = head_.decay(t);
      update.writes[1] = {head_.key[t], pull(t, first, tile.cols)};
    }
    loops_.update_state({update.decay, {update.writes[1]}}, tile);
  }

  // What a token reads of its own write, for each unit of query . key.
  float own_part(int64_t t) const {
    return *head_.strength[t] * loops_.dot(head_.errors[t], out_grad_[t], out_grad_.cols);
  }

  // On a tile of D transposed, as it is before the token's own query joins it.
  void of_keys(const data::Segment& chunk, int64_t first, const Rows& tile) {
    StateUpdate update;
    TileRow query;
    for (int64_t t = chunk.end() - 1; t >= chunk.begin; --t) {
      const float* key = head_.key[t] + first;
      float* grad = grads_.key[t] + first;
      update.reads[0] = {head_.errors[t], grad};
      loops_.update_state(update, tile);
      loops_.scale(grad, tile.cols, *head_.strength[t]);
      if (t + 1 < chunk.end()) *grads_.log_decay[t + 1] += loops_.dot(key, grad, tile.cols);
      const float own = own_part(t);
      update.decay = head_.decay(t);
      for (int64_t i = 0; i < tile.cols; ++i) {
        grad[i] += own * head_.query[t][first + i];
        query[i] = update.decay * head_.query[t][first + i];
      }
      update.writes = {{{out_grad_[t], query.data()}, {pull(t, 0, tile.rows), key}}};
    }
    loops_.update_state({update.decay, update.writes}, tile);
  }

  // On a tile of the state transposed, as it is before the token. It adds the keys' second term.
  void of_queries(const data::Segment& chunk, int64_t first, const Rows& tile) {
    StateUpdate update;
    TileRow term;
    TileRow written;
    for (int64_t t = chunk.begin; t < chunk.end(); ++t) {
      const float* key = head_.key[t] + first;
      float* grad = grads_.query[t] + first;
      update.reads = {{{out_grad_[t], grad}, {pull(t, 0, tile.rows), term.data()}}};
      loops_.update_state(update, tile);
      update.decay = head_.decay(t);
      loops_.scale(grad, tile.cols, update.decay);
      loops_.add(term.data(), tile.cols, grads_.key[t] + first);
      if (t + 1 < chunk.end()) {
        *grads_.log_decay[t + 1] -= loops_.dot(head_.query[t] + first, grad, tile.cols) +
                                    loops_.dot(key, term.data(), tile.cols);
      }
      const float own = own_part(t);
      for (int64_t i = 0; i < tile.cols; ++i) {
        grad[i] += own * key[i];
        written[i] = *head_.strength[t] * key[i];
      }
      update.writes[0] = {head_.errors[t], written.data()};
    }
    loops_.update_state({update.decay, update.writes}, tile);
  }

  const Simd& loops_ = simd();
  const DeltaHead& head_;
  const Tree& tree_;
  Rows out_grad_;
  DeltaTensors grads_;
  std::vector<float> pull_;
};

// Calls run(head, tree), on all threads.
template <class Run>
void for_each_head(const DeltaRule& problem, std::span<const data::Segment> segments,
                   const Run& run) {
  const std::vector<Tree> trees = trees_of(segments);
  parallel_tasks(problem.in.strength.cols * std::ssize(trees), [&](int64_t task) {
    const Tree& tree = trees[task % trees.size()];
    if (!tree.empty()) run(DeltaHead(problem, task / std::ssize(trees)), tree);
  });
}

}  // namespace

void delta_rule(const DeltaRule& problem, std::span<const data::Segment> segments,
                const Rows& out) {
  const profile::Zone zone("delta rule");
  for_each_head(problem, segments, [&](const DeltaHead& head, const Tree& tree) {
    for_each_tile(head.value.cols, [&](int64_t first, int64_t cols) {
      StateTiles(tree, head.key.cols, cols).forwards([&](int64_t i, const Rows& tile) {
        head.run(tree[i], first, tile, head.own(out));
      });
    });
  });
}

void delta_rule_backward(const DeltaRule& problem, std::span<const data::Segment> segments,
                         const Rows& out_grad, const DeltaTensors& grads) {
  const profile::Zone zone("delta rule, backward");
  for_each_head(problem, segments, [&](const DeltaHead& head, const Tree& tree) {
    DeltaGradients(head, tree, out_grad, grads).run();
  });
}

void resume_delta_rule(const DeltaRule& problem, const Rows& states, const Rows& out) {
  const profile::Zone zone("delta rule");
  const int64_t heads = problem.in.strength.cols;
  const int64_t tasks = states.rows / problem.key_size;
  const auto length = static_cast<int32_t>(out.rows / (tasks / heads));
  parallel_tasks(tasks, [&](int64_t task) {
    const DeltaHead head(problem, task % heads);
    const Rows state = states.row_range(task * problem.key_size, problem.key_size);
    for_each_tile(state.cols, [&](int64_t first, int64_t cols) {
      head.run({static_cast<int32_t>(task / heads) * length, length}, first,
               state.col_range(first, cols), head.own(out));
    });
  });
}

}  // namespace hone::kernels::cpu
