#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "hone/backends/cpu/kernels/attention/blocks.h"
#include "hone/backends/cpu/kernels/threads.h"
#include "hone/base/profile.h"

namespace hone::kernels::cpu {
namespace {

void attend(const Attention& problem, const QueryBlock& block, const PackedHeads& keys,
            const PackedHeads& values) {
  thread_local arena::Scratch<float> scratch;
  const int64_t features = problem.head_size;
  constexpr int64_t kScores = kKeyBlock * kQueryStride;
  float* buffer = scratch.reserve(2 * kScores + features * kQueryStride +
                                  packed_size(features, kQueryBlock, problem.precision));
  // A pair takes the place of scores that have been read, which keeps all in the first-level cache.
  const PairedScores pairs = block.writes_pairs() ? buffer : buffer + kScores;
  const Rows weighted = block.columns(buffer + 2 * kScores, features);
  const Panels queries = pack_right(block.of(problem.inputs.query).transposed(), problem.precision,
                                    weighted[features]);
  std::array<float, kQueryBlock> maxes{};
  std::array<float, kQueryBlock> sums{};
  maxes.fill(std::numeric_limits<float>::lowest());
  Rows so_far;
  float scale = 1;
  block.for_key_blocks([&](const Span& span, int64_t distance) {
    const ScoreBlock part = block.scores(keys.at(span, block.key_head()), queries, span.count,
                                         distance, buffer, nullptr);
    simd().attention_weights(part, maxes.data(), sums.data(), so_far,
                             block.writes_pairs() ? pairs : nullptr);
    block.drop(span, part.scores);
    block.multiply(values.at(span, block.key_head()), block.by_key(part.scores, pairs), span.count,
                   weighted, {1, std::exchange(so_far, weighted)});
    scale = part.scale;
  });
  for (int64_t query = 0; query < block.size(); ++query) {
    block.log_sums()[query] = std::fma(maxes[query], scale, std::log(sums[query]));
    sums[query] = 1 / sums[query];
  }
  for (int64_t row = 0; row < features; ++row) {
    simd().scale_each(weighted[row], block.size(), sums.data());
  }
  block.write(weighted, problem.out);
}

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

}  // namespace hone::kernels::cpu
