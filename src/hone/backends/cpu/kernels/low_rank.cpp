#include "hone/backends/cpu/kernels/low_rank.h"

#include <algorithm>
#include <atomic>
#include <deque>

#include "hone/backends/cpu/kernels/pack.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {
namespace {

// A chunk of a strip, as words, stays in the second-level cache, and one panel of it in the first.
constexpr int64_t kChunkTokens = 128;
constexpr int64_t kWidestStrip = 512;
// Each group of tokens has sums of its own, which cost a pass over the result.
constexpr int64_t kLeastGroupTokens = 256;
constexpr int64_t kMostGroups = 8;

// Some columns of one wide factor.
class Strip {
 public:
  Strip(const LowRankSums& work, int64_t col, int64_t cols)
      : work_(work),
        col_(col),
        cols_(cols),
        tokens_(work.sums[0].narrow.rows),
        group_tokens_(
            std::max(kLeastGroupTokens, round_up(ceil_div(tokens_, kMostGroups), kChunkTokens))),
        unfinished_(groups()) {
    for (const LowRankSums::Sum& sum : work.sums) ranks_ += sum.narrow.cols;
    partial_sums_ = arena::buffer<float>(groups() * ranks_ * stride());
    profile::Zone::count(2.0 * tokens_ * ranks_ * cols, 4.0 * tokens_ * cols);
  }

  int64_t groups() const { return ceil_div(tokens_, group_tokens_); }

  void sum_group(int64_t group, Type precision) {
    thread_local arena::Scratch<Word> scratch;
    const int64_t left_words = left_size(ranks_, kChunkTokens, precision);
    Word* spare = scratch.reserve(left_words + (kChunkTokens + 2) * stride());
    const int64_t begin = group * group_tokens_;
    const int64_t end = std::min(begin + group_tokens_, tokens_);
    const Rows out = sums_of(group);
    for (int64_t first = begin; first < end; first += kChunkTokens) {
      const int64_t count = std::min(kChunkTokens, end - first);
      const Factors factors{narrow_words(first, count, precision, spare),
                            wide_words(first, count, precision, spare + left_words),
                            words_for(count, precision)};
      simd().multiply({&factors, 1}, precision, {1, first > begin ? out : Rows{}}, out, {});
    }
    if (--unfinished_ == 0) add_to_results();
  }

 private:
  int64_t stride() const { return left_stride(cols_, Type::kFloat32); }
  Rows sums_of(int64_t group) const {
    return {partial_sums_.get() + group * ranks_ * stride(), ranks_, cols_, stride()};
  }

  LeftWords narrow_words(int64_t first, int64_t count, Type precision, Word* out) const {
    const LeftWords words{out, left_stride(kChunkTokens, precision)};
    for (const LowRankSums::Sum& sum : work_.sums) {
      simd().to_words(sum.narrow.row_range(first, count).matrix().transposed(), precision, out,
                      words.row_stride, 1);
      out += sum.narrow.cols * words.row_stride;
    }
    return words;
  }

  // All panels lie side by side, so that the source is read along its rows.
  Panels wide_words(int64_t first, int64_t count, Type precision, Word* out) const {
    const int64_t width = stride();
    const Rows pair{out + kChunkTokens * width, 2, cols_, width};
    const int64_t step = work_.wide.make ? pair.rows : count;
    for (int64_t done = 0; done < count; done += step) {
      const Matrix part = work_.wide.part(work_.first + first + done, col_,
                                          pair.row_range(0, std::min(step, count - done)));
      simd().to_words(part.transposed(), precision, out + words_for(done, precision) * width, 1,
                      width);
    }
    std::fill(out + words_for(count, precision) * width,
              out + padded_words(count, precision) * width, 0.F);
    return {out, width, simd().panel_width};
  }

  void add_to_results() const {
    thread_local arena::Scratch<float> scratch;
    for (int64_t group = 1; group < groups(); ++group) simd().add_rows(sums_of(group), sums_of(0));
    for (int64_t first = 0; const auto& [narrow, out, is_transposed] : work_.sums) {
      const Rows own = sums_of(0).row_range(first, narrow.cols);
      first += narrow.cols;
      if (!is_transposed) {
        simd().add_rows(own, out.col_range(col_, cols_));
        continue;
      }
      const int64_t padded = round_up(own.rows, simd().lanes);
      const Rows turned{scratch.reserve(cols_ * padded), cols_, own.rows, padded};
      simd().to_words(own.matrix().transposed(), Type::kFloat32, turned.data, padded, 1);
      simd().add_rows(turned, out.row_range(col_, cols_));
    }
  }

  const LowRankSums& work_;
  int64_t col_;
  int64_t cols_;
  int64_t tokens_;
  int64_t group_tokens_;
  int64_t ranks_ = 0;
  arena::Buffer<float> partial_sums_{nullptr, arena::release};  // [groups, ranks, stride]
  std::atomic<int64_t> unfinished_;
};

}  // namespace

void add_low_rank_sums(std::span<const LowRankSums> all, Type precision) {
  std::deque<Strip> strips;
  std::vector<std::pair<Strip*, int64_t>> tasks;
  for (const LowRankSums& work : all) {
    if (work.sums.empty()) continue;
    const int64_t cols = work.wide.stored.cols;
    const int64_t even = round_up(ceil_div(cols, ceil_div(cols, kWidestStrip)), simd().panel_width);
    for (int64_t col = 0; col < cols; col += even) {
      Strip& strip = strips.emplace_back(work, col, std::min(even, cols - col));
      for (int64_t group = 0; group < strip.groups(); ++group) tasks.emplace_back(&strip, group);
    }
  }
  std::ranges::stable_sort(
      tasks, {}, [](const auto& task) { return (task.second + 0.5) / task.first->groups(); });
  parallel_tasks(std::ssize(tasks),
                 [&](int64_t i) { tasks[i].first->sum_group(tasks[i].second, precision); });
}

}  // namespace hone::kernels::cpu
