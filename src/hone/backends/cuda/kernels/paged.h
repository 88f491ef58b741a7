#pragma once

#include <cfloat>
#include <cmath>

#include "hone/backends/cuda/kernels/rows.h"
#include "hone/ops/pages.h"

// Generation's cache. A page is [layers, 2, tokens, key heads * head size].
namespace hone::kernels::gpu {

// One layer's place in every page.
struct PageLayer {
  int64_t layer;
  int64_t token_bytes;
  Precision type;

  HONE_ON_GPU Rows keys_in(char* page) const {
    return {page + 2 * layer * ops::kPageTokens * token_bytes, token_bytes, type};
  }
  HONE_ON_GPU Rows values_in(char* page) const {
    return keys_in(page + ops::kPageTokens * token_bytes);
  }
};

// The first `tokens` of a page, which follow `before` others in their history.
struct PageUse {
  char* page = nullptr;
  int32_t tokens = 0;
  int32_t before = 0;
};

// A block for each token, which is the last of its PageUse. An empty one is padding.
struct PagedStore {
  Rows key, value;
  const PageUse* places;
  PageLayer layer;
  int width;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const PageUse place = places[block.index];
    if (place.tokens == 0) return;
    for_packs<N>(block, width, [&](int i) {
      layer.keys_in(place.page).store<N>(place.tokens - 1, i, key.load<N>(block.index, i));
      layer.values_in(place.page).store<N>(place.tokens - 1, i, value.load<N>(block.index, i));
    });
  }
};

// A block for each head of each token. It takes the history a tile of keys at a time, with a
// running softmax: a thread scores one key, and then adds up some columns of some values.
struct PagedAttention {
  static constexpr int kTile = kMostThreads;
  static constexpr int kTilePages = kTile / ops::kPageTokens;
  static constexpr int kLargestHead = 512;
  static_assert(kLargestHead + kTile + kTile * kWide <= kSharedFloats);

  Rows query, out;
  const PageUse* lasts;      // [tokens]
  const PageUse* histories;  // [tokens, most_pages], filled up with empty ones.
  int most_pages;            // A multiple of kTilePages.
  PageLayer layer;
  int heads, sharers, head_size, window;
  float scale, soft_cap;
  const float* sinks;  // [heads], or null.

  template <int N>
  HONE_ON_GPU float score(const float* own, const Rows& keys, int slot, int column) const {
    float sum = 0;
    for (int i = 0; i < head_size; i += N) {
      const Pack<N> values = keys.load<N>(slot, column + i);
      for (int k = 0; k < N; ++k) sum += own[i + k] * values[k];
    }
    return soft_cap > 0 ? soft_cap * tanhf(sum * scale / soft_cap) : sum * scale;
  }

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t token = block.index / heads;
    const int head = block.index % heads;
    const int column = head / sharers * head_size;
    const int length = lasts[token].before + lasts[token].tokens;
    const int earliest = window > 0 ? length - window : 0;
    const int packs = head_size / N;
    const int teams = packs < kTile ? kTile / packs : 1;  // Each takes every so many values.
    float* own = block.shared();                          // [head size]
    float* weights = own + kLargestHead;                  // [tile]
    float* sums = weights + kTile;                        // [N, teams, packs]
    for_packs<1>(block, head_size,
                 [&](int i) { own[i] = query.load<1>(token, head * head_size + i)[0]; });
    for_packs<1>(block, teams * head_size, [&](int i) { sums[i] = 0; });
    block.sync();

    float highest = sinks != nullptr ? sinks[head] : -FLT_MAX;
    float total = sinks != nullptr ? 1 : 0;
    const PageUse* end = histories + (token + 1) * most_pages;
    for (const PageUse* tile = end - most_pages; tile < end && tile->tokens > 0;
         tile += kTilePages) {
      float own_highest = highest;
      for_packs<1>(block, kTile, [&](int key) {
        const PageUse use = tile[key / ops::kPageTokens];
        const int slot = key % ops::kPageTokens;
        const bool is_seen = slot < use.tokens && use.before + slot >= earliest;
        weights[key] = is_seen ? score<N>(own, layer.keys_in(use.page), slot, column) : -INFINITY;
        own_highest = fmaxf(own_highest, weights[key]);
      });
      const float before = highest;
      highest = block.max(own_highest);
      const float decay = expf(before - highest);
      float own_total = 0;
      for_packs<1>(block, kTile,
                   [&](int key) { own_total += weights[key] = expf(weights[key] - highest); });
      total = total * decay + block.sum(own_total);
      for_packs<1>(block, teams * packs, [&](int place) {
        Pack<N> terms{};
        for (int key = place / packs; key < kTile; key += teams) {
          if (weights[key] == 0) continue;
          const Rows values = layer.values_in(tile[key / ops::kPageTokens].page);
          const Pack<N> some = values.load<N>(key % ops::kPageTokens, column + place % packs * N);
          for (int k = 0; k < N; ++k) terms[k] += weights[key] * some[k];
        }
        for (int k = 0; k < N; ++k) {
          float& sum = sums[k * teams * packs + place];
          sum = sum * decay + terms[k];
        }
      });
      block.sync();
    }
    for_packs<1>(block, head_size, [&](int i) {
      float sum = 0;
      for (int team = 0; team < teams; ++team) sum += sums[(i % N * teams + team) * packs + i / N];
      out.store<1>(token, head * head_size + i, {length > 0 ? sum / total : 0});
    });
  }
};

}  // namespace hone::kernels::gpu
