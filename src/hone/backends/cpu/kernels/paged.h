#pragma once

#include <span>

#include "hone/backends/cpu/kernels/matrix.h"
#include "hone/ops/pages.h"

// Attention of single tokens over keys and values that earlier calls left in pages. A page holds
// them as the panels that products read, so decoding never lays anything out again.
namespace hone::kernels::cpu {

// A page has every layer's keys and values for a few tokens.
struct PageLayout {
  static constexpr int64_t kTokens = ops::kPageTokens;  // Whole panels on every CPU.

  int64_t layers = 0;
  int64_t heads = 0;  // Of keys and values.
  int64_t head_size = 0;

  int64_t floats() const { return layers * heads * head_floats(); }
  int64_t head_floats() const;
  // Where in a page a number is.
  int64_t key_at(int64_t layer, int64_t head, int64_t token, int64_t feature) const;
  int64_t value_at(int64_t layer, int64_t head, int64_t token, int64_t feature) const;
};

struct PagedLayer {
  PageLayout layout;
  int64_t layer = 0;
  std::span<const ops::History> histories;  // One for each row.
  std::span<float* const> pages;            // By number.
};

// Writes each row as the last token of its history.
void store_in_pages(const PagedLayer& place, const Rows& keys, const Rows& values);

struct PagedScores {
  float scale = 1;
  int64_t window = 0;
  float soft_cap = 0;
  const float* sinks = nullptr;  // One for each head of queries.
};

void paged_attention(const PagedLayer& place, const Rows& query, const PagedScores& scores,
                     const Rows& out);

}  // namespace hone::kernels::cpu
