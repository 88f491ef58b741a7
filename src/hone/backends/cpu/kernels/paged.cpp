#include "hone/backends/cpu/kernels/paged.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {

namespace {

// Calls visit(page, first, count) for each page with some of the tokens from `oldest` on.
template <class Visit>
void for_each_page(const PagedLayer& place, const ops::History& history, int64_t oldest,
                   const Visit& visit) {
  int64_t first = 0;
  for (const ops::PagePart& part : history.parts) {
    const int64_t count = std::min(part.tokens, history.length - first);
    if (count > 0 && first + count > oldest) visit(place.pages[part.page], first, count);
    first += count;
  }
}

// The query heads that share a key-value head are the rows of one product.
void attend_to_pages(const PagedLayer& place, const ops::History& history, int64_t head,
                     const Rows& query, const PagedScores& rule, const Rows& out) {
  thread_local arena::Scratch<float> scratch;
  const Simd& loops = simd();
  const PageLayout& layout = place.layout;
  const int64_t width = loops.panel_width;
  const int64_t oldest = rule.window > 0 ? std::max<int64_t>(history.length - rule.window, 0) : 0;
  const int64_t stride = round_up(history.length, PageLayout::kTokens) + 16;
  const Rows scores{scratch.reserve(query.rows * stride), query.rows, history.length, stride};
  const int64_t keys = layout.key_at(place.layer, head, 0, 0);
  const int64_t values = layout.value_at(place.layer, head, 0, 0);

  for_each_page(place, history, oldest, [&](const float* page, int64_t first, int64_t count) {
    const Factors factors{{query.data, query.stride},
                          {page + keys, width, layout.head_size * width},
                          layout.head_size};
    const Upcoming next{reinterpret_cast<const char*>(page + values), count * width * 4,
                        PageLayout::kTokens * width * 4, ceil_div(layout.head_size, width)};
    loops.multiply({&factors, 1}, Type::kFloat32, {rule.scale}, scores.col_range(first, count),
                   next);
  });
  for (int64_t row = 0; row < scores.rows; ++row) {
    float* seen = scores[row] + oldest;
    const int64_t count = history.length - oldest;
    if (rule.soft_cap > 0) loops.soft_cap(seen, count, rule.soft_cap, nullptr);
    const float sink = rule.sinks != nullptr ? rule.sinks[head * query.rows + row] : -INFINITY;
    const auto [max, sum] = loops.exponentiate(seen, count, std::max(seen[0], sink));
    loops.scale(seen, count, 1 / (sum + std::exp(sink - max)));
    std::fill(scores[row] + std::max<int64_t>(oldest - PageLayout::kTokens, 0), seen, 0.F);
  }
  Rows so_far;
  for_each_page(place, history, oldest, [&](const float* page, int64_t first, int64_t count) {
    const Factors factors{
        {scores.data + first, stride}, {page + values, width, PageLayout::kTokens * width}, count};
    loops.multiply({&factors, 1}, Type::kFloat32, {1, std::exchange(so_far, out)}, out, {});
  });
}

}  // namespace

int64_t PageLayout::head_floats() const {
  return kTokens * (head_size + round_up(head_size, simd().panel_width));
}

int64_t PageLayout::key_at(int64_t layer, int64_t head, int64_t token, int64_t feature) const {
  const int64_t width = simd().panel_width;
  return (layer * heads + head) * head_floats() + (token / width * head_size + feature) * width +
         token % width;
}

int64_t PageLayout::value_at(int64_t layer, int64_t head, int64_t token, int64_t feature) const {
  const int64_t width = simd().panel_width;
  return key_at(layer, head, kTokens, 0) + (feature / width * kTokens + token) * width +
         feature % width;
}

void store_in_pages(const PagedLayer& place, const Rows& keys, const Rows& values) {
  const PageLayout& layout = place.layout;
  // Each number of a key lands in another cache line.
  parallel_ranges(keys.rows, 16 * keys.cols, [&](int64_t begin, int64_t end) {
    const int64_t width = simd().panel_width;
    for (int64_t row = begin; row < end; ++row) {
      const ops::History& history = place.histories[row];
      for_each_page(place, history, history.length - 1,
                    [&](float* page, int64_t /*first*/, int64_t count) {
                      for (int64_t head = 0; head < layout.heads; ++head) {
                        const int64_t at = head * layout.head_size;
                        float* key = page + layout.key_at(place.layer, head, count - 1, 0);
                        float* value = page + layout.value_at(place.layer, head, count - 1, 0);
                        for (int64_t i = 0; i < layout.head_size; ++i)
                          key[i * width] = keys[row][at + i];
                        for (int64_t i = 0; i < layout.head_size; i += width) {
                          std::copy_n(values[row] + at + i, std::min(width, layout.head_size - i),
                                      value + i * PageLayout::kTokens);
                        }
                      }
                    });
    }
  });
}

void paged_attention(const PagedLayer& place, const Rows& query, const PagedScores& scores,
                     const Rows& out) {
  const int64_t size = place.layout.head_size;
  const profile::Zone zone("attention, cached");
  const int64_t group = query.cols / size / place.layout.heads;
  // By head, then by row: neighbouring rows share their prompt's pages, which then stay in cache.
  parallel_tasks(place.layout.heads * query.rows, [&](int64_t task) {
    const int64_t head = task / query.rows;
    const int64_t row = task % query.rows;
    const auto heads_of = [&](const Rows& all) {
      return Rows{all[row] + head * group * size, group, size, size};
    };
    attend_to_pages(place, place.histories[row], head, heads_of(query), scores, heads_of(out));
  });
}

}  // namespace hone::kernels::cpu
