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

// `splits` blocks for each head of each token, which take turns at the history's tiles of keys,
// with a running softmax: a thread scores one key, and then adds up some columns of some values. If
// there are several, each fills a row of `out` and one of `logs`, for MergeSplits.
struct PagedAttention {
  static constexpr int kTile = kMostThreads;
  static constexpr int kTilePages = kTile / ops::kPageTokens;
  static constexpr int kLargestHead = 512;
  static_assert(kLargestHead + kTile + kTile * kWide <= kSharedFloats);

  Rows query;
  Rows out;                  // [tokens * heads * splits, head size]
  const PageUse* lasts;      // [tokens]
  const PageUse* histories;  // [tokens, most_pages], filled up with empty ones.
  int most_pages;            // A multiple of kTilePages.
  PageLayer layer;
  int heads, sharers, head_size, window;
  float scale, soft_cap;
  const float* sinks;  // [heads], or null.
  int splits;
  float* logs;  // [tokens, heads, splits]: of the softmax's sums.

  template <class T, int N>
  HONE_ON_GPU float score(const float* own, const Rows& keys, int slot, int column) const {
    float sum = 0;
    for (int i = 0; i < head_size; i += N) {
      const Pack<N> values = keys.load_as<T, N>(slot, column + i);
      for (int k = 0; k < N; ++k) sum += own[i + k] * values[k];
    }
    return soft_cap > 0 ? soft_cap * tanhf(sum * scale / soft_cap) : sum * scale;
  }

  // One pack of every so many values in each of the tile's pages.
  template <class T, int N>
  HONE_ON_GPU Pack<N> weighted_values(const PageUse* tile, const float* weights, int team,
                                      int teams, int column) const {
    Pack<N> terms{};
    for (int page = 0; page < kTilePages && tile[page].tokens > 0; ++page) {
      const PageUse use = tile[page];
      const Rows values = layer.values_in(use.page);
      for (int slot = team; slot < use.tokens; slot += teams) {
        const Pack<N> some = values.load_as<T, N>(slot, column);
        const float weight = weights[page * ops::kPageTokens + slot];
        for (int k = 0; k < N; ++k) terms[k] += weight * some[k];
      }
    }
    return terms;
  }

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    if (layer.type == Precision::kFloat32) attend<float, N>(block);
    if (layer.type == Precision::kBFloat16) attend<c10::BFloat16, N>(block);
    if (layer.type == Precision::kFloat16) attend<c10::Half, N>(block);
  }

  template <class T, int N, class Block>
  HONE_ON_GPU void attend(const Block& block) const {
    const auto index = static_cast<int>(block.index);
    const int split = index % splits;
    const int head = index / splits % heads;
    const int64_t token = index / splits / heads;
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

    const bool has_sink = sinks != nullptr && split == 0;
    float highest = has_sink ? sinks[head] : -FLT_MAX;
    float total = has_sink ? 1 : 0;
    const PageUse* end = histories + (token + 1) * most_pages;
    for (const PageUse* tile = end - most_pages + split * kTilePages;
         tile < end && tile->tokens > 0; tile += splits * kTilePages) {
      if (tile->before + kTile <= earliest) continue;
      float own_highest = highest;
      for_packs<1>(block, kTile, [&](int key) {
        const PageUse use = tile[key / ops::kPageTokens];
        const int slot = key % ops::kPageTokens;
        const bool is_seen = slot < use.tokens && use.before + slot >= earliest;
        weights[key] =
            is_seen ? score<T, N>(own, layer.keys_in(use.page), slot, column) : -INFINITY;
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
        const Pack<N> terms =
            weighted_values<T, N>(tile, weights, place / packs, teams, column + place % packs * N);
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
      out.store<1>(index, i, {total == 0 ? 0 : sum / total});
    });
    if (logs != nullptr && block.thread == 0) logs[index] = highest + logf(total);
  }
};

// A block for each head of each token.
struct MergeSplits {
  Rows parts, out;
  const float* logs;
  int splits, head_size;

  template <int N, class Block>
  HONE_ON_GPU void run(const Block& block) const {
    const int64_t first = block.index * splits;
    float highest = -FLT_MAX;
    for (int split = 0; split < splits; ++split) highest = fmaxf(highest, logs[first + split]);
    for_packs<N>(block, head_size, [&](int i) {
      Pack<N> sums{};
      float total = 0;
      for (int split = 0; split < splits; ++split) {
        const float weight = expf(logs[first + split] - highest);
        const Pack<N> some = parts.load_as<float, N>(first + split, i);
        for (int k = 0; k < N; ++k) sums[k] += weight * some[k];
        total += weight;
      }
      for (float& sum : sums) sum = total == 0 ? 0 : sum / total;
      out.store<N>(block.index, i, sums);
    });
  }
};

}  // namespace hone::kernels::gpu
