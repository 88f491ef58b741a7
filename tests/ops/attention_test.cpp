#include "hone/ops/attention.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/scaled_dot_product_attention.h>

#include <deque>

#include "ops/support.h"

namespace hone::testing {
namespace {

using Segments = std::vector<data::Segment>;

Segments side_by_side(const std::vector<int32_t>& lengths) {
  Segments segments;
  for (const int32_t length : lengths) {
    segments.push_back({segments.empty() ? 0 : segments.back().end(), length});
  }
  return segments;
}

struct Heads {
  int64_t queries;
  int64_t keys;
  int64_t size;
  int64_t window = 0;
  double soft_cap = 0;
  double dropout = 0;

  int64_t width() const { return (queries + 2 * keys) * size; }

  // Query, key and value as views of one projection.
  Tensors split(const Tensor& all) const {
    return all.split_with_sizes({queries * size, keys * size, keys * size}, 1);
  }

  Tensor attend(const Context& context, const Tensor& all, const Segments& segments,
                int64_t cached = 0) const {
    const Tensors parts = split(all);
    return ops::attention(context, parts[0].slice(0, cached), parts[1], parts[2],
                          ops::Segments(segments),
                          {size, 1 / std::sqrt(size), window, soft_cap, dropout});
  }
};

class Attention : public OpTest {
 protected:
  void check(const Heads& heads, const Segments& segments) {
    SCOPED_TRACE(fmt::format("{} tokens, heads of {}", segments.back().end(), heads.size));
    const Tensor all = trained(draw({segments.back().end(), heads.width()}, 2));
    expect_fused_matches(
        {all}, [&](const Context& c) -> Tensors { return {heads.attend(c, all, segments)}; });
  }
};

// As in Pythia. A query that sees one key has no gradient, however large that key is.
TEST_P(Attention, ALargeKeyDoesNotMagnifyTheGradientsRounding) {
  const Tensor query = trained(draw({5, 16}));
  const Tensor value = draw({5, 16});
  const ops::Segments alone(side_by_side({1, 1, 1, 1, 1}));
  // Under a cap the keys are not centred, so only the softmax's own sums can cancel.
  ops::attention(context, query, draw({5, 16}).add(1000), value, alone, {16, 0.25, 0, 1e6})
      .backward(draw({5, 16}));
  // fp32's own rounding, of sums near 1, times the key and the scale.
  EXPECT_LT(query.grad().abs().max().item<double>(), 8 * 0x1p-23 * 1000 * 0.25);
}

// The keys' first feature changes no weight, so the queries' has no gradient.
TEST_P(Attention, WhatKeysHaveInCommonGivesNoGradient) {
  const Tensor query = draw({70, 16});
  const Tensor key = draw({70, 16});
  query.select(1, 0).zero_();
  key.select(1, 0).fill_(1024);
  const ops::Segments tree(Segments{{0, 32}, {32, 30, 0}, {62, 8, 0}});
  ops::attention(context, trained(query), key, draw({70, 16}), tree, {16, 0.25})
      .backward(draw({70, 16}));
  // What fp32's own rounding leaves. That of 16 bits would leave a thousand times as much.
  EXPECT_LT(query.grad().select(1, 0).abs().max().item<double>(), 8 * 0x1p-23 * 1024 * 0.25);
}

// As in Pythia, where rounding such keys to bf16 changed a fifth of a nat in each prediction.
TEST_P(Attention, WhatKeysHaveInCommonCostsNoPrecision) {
  if (precision() != Precision::kBFloat16) GTEST_SKIP() << "only bf16's keys are shifted";
  const Tensor query = draw({70, 16});
  const Tensor key = draw({70, 16}).mul(1024).round().div(1024);
  const Tensor value = draw({70, 16});
  const ops::Segments trees(Segments{{0, 32}, {32, 20, 0}, {52, 18}});
  EXPECT_TRUE(is_close(ops::attention(context, query, key.add(1000), value, trees, {16, 1}),
                       ops::attention(context_on(false), query, key, value, trees, {16, 1}),
                       precision()));
}

TEST_P(Attention, LengthsAroundTheBlocks) {
  for (const int32_t length : {1, 2, 31, 32, 33, 47, 48, 49, 65, 256, 257, 530}) {
    check({1, 1, 8}, {{0, length}});
  }
}

TEST_P(Attention, GroupedHeadsOfAnySize) {
  for (const Heads& heads : {Heads{1, 1, 1}, Heads{6, 2, 7}, Heads{3, 1, 33}, Heads{2, 2, 64},
                             Heads{2, 1, 130}, Heads{2, 1, 256}}) {
    check(heads, {{0, 67}});
  }
}

TEST_P(Attention, ManySegments) {
  check({4, 2, 10}, side_by_side({1, 1, 5, 49, 0, 2, 16, 17, 3, 1, 64, 7}));
}

TEST_P(Attention, SegmentsWithParents) {
  check({2, 1, 12}, {{0, 261}, {261, 50, 0}, {311, 3}, {314, 1, 0}, {315, 9, 1}, {324, 5, 2}});
  check({2, 1, 12}, {{0, 0}, {0, 5, 0}, {5, 0, 1}, {5, 4, 2}});
}

TEST_P(Attention, WindowsAndCaps) {
  for (const int64_t window : {1, 4, 48, 65, 300}) {
    check({2, 1, 12, window, window % 2 * 0.7},
          {{0, 261}, {261, 50, 0}, {311, 3}, {314, 1, 0}, {315, 9, 1}});
  }
  check({1, 1, 8, 70, 30}, {{0, 530}});
}

TEST_P(Attention, DropoutOfTheWeights) {
  add_noise(324);
  const Segments tree = {{0, 261}, {261, 50, 0}, {311, 3}, {314, 1, 0}, {315, 9, 1}};
  check({4, 2, 12, 0, 0, 0.3}, tree);
  check({2, 1, 12, 70, 0.7, 0.1}, tree);
}

TEST_P(Attention, AWindowOfFourSeesThreeEarlierTokens) {
  const Heads heads{1, 1, 8, 4};
  const Tensor all = trained(draw({12, heads.width()}));
  heads.attend(context, all, {{0, 12}})[10].sum().backward();
  const Tensor seen = heads.split(all.grad())[2].ne(0).any(1).nonzero().squeeze(1);
  EXPECT_TRUE(seen.equal(ops::index_tensor(std::array{7, 8, 9, 10})));
}

TEST_P(Attention, PagesGiveWhatRowsDo) {
  for (const Heads& heads : {Heads{4, 2, 18}, Heads{2, 1, 130, 70, 0.7}, Heads{1, 1, 64, 3}}) {
    const Tensor all = draw({150, heads.width()}, 2);
    const Tensors inputs = heads.split(all);
    const ops::AttentionShape shape{heads.size, 1 / std::sqrt(heads.size), heads.window,
                                    heads.soft_cap};
    for (const bool fused : {true, false}) {
      const auto cache =
          context_on(fused).backend->make_cache(context, {2, heads.keys, heads.size});
      std::deque<ops::KvCache::Page> pages;
      std::vector<ops::PagePart> parts;
      for (const int64_t tokens : {64, 5, 64, 17})
        parts.push_back({pages.emplace_back(*cache).number(), tokens});
      std::vector<ops::History> histories;
      for (int64_t length = 1; length <= 150; ++length) histories.push_back({parts, length});
      cache->begin_pass(histories, /*only_stores=*/false);
      cache->store(1, inputs[1], inputs[2]);
      EXPECT_TRUE(is_close(cache->attend(1, inputs[0], shape),
                           heads.attend(context_on(false), all, {{0, 150}})));
    }
  }
}

TEST_P(Attention, FewerQueriesThanKeysInRowsOfACache) {
  const Heads heads{4, 2, 18};
  const Tensor cache = draw({320, heads.width()}).fill_(NAN);
  const Tensor filled = cache.narrow(0, 3, 301).copy_(draw({301, heads.width()}, 2));
  for (const Segments& segments :
       {Segments{{0, 301}}, Segments{{0, 270}, {270, 20, 0}, {290, 11, 0}}}) {
    const Tensor whole = heads.attend(context_on(false, precision()), filled, segments);
    for (const int64_t cached : {300, 299, 270, 255, 201}) {
      for (const bool fused : {true, false}) {
        EXPECT_TRUE(is_close(heads.attend(context_on(fused, precision()), filled, segments, cached),
                             whole.slice(0, cached), precision()))
            << cached;
      }
    }
  }
}

TEST_P(Attention, HugeScoresStayFinite) {
  // Whole numbers and a scale of 1/4, so that the scores are exact in every precision.
  const Heads heads{1, 1, 16};
  const Tensor all = draw({300, heads.width()}, 60).round();
  expect_fused_matches(
      {}, [&](const Context& c) -> Tensors { return {heads.attend(c, all, {{0, 300}})}; });
}

TEST_P(Attention, NanReachesTheTokensThatSeeIt) {
  const Heads heads{1, 1, 8};
  const Tensor all = draw({20, heads.width()});
  all[4][heads.size].fill_(NAN);
  const Tensor is_nan = heads.attend(context, all, side_by_side({10, 10})).isnan();
  EXPECT_TRUE(is_nan.slice(0, 4, 10).all().item<bool>());
  EXPECT_EQ(is_nan.sum().item<int64_t>(), 6 * heads.size);
}

TEST_P(Attention, RefusesInputsThatDoNotFit) {
  EXPECT_THROW((Heads{3, 2, 4}.attend(context, draw({5, 28}), {{0, 5}})), Error);
  EXPECT_THROW((Heads{1, 1, 4}.attend(context, draw({5, 12}), {{0, 4}})), Error);
}

TEST(Reference, AttentionEqualsATensOnEachWholeSequence) {
  const Heads heads{6, 2, 7};
  const Tensor all = trained(random_tensor({40, heads.width()}, 1, 2));
  const auto causal = [&](const Tensor& sequence) {
    Tensors parts = heads.split(sequence);
    for (Tensor& part : parts)
      part = part.reshape({1, sequence.size(0), -1, heads.size}).transpose(1, 2);
    return at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true,
                                            {}, /*enable_gqa=*/true)
        .transpose(1, 2)
        .reshape({sequence.size(0), -1});
  };
  expect_reference_matches(
      {all},
      [&](const Context& c) -> Tensors {
        return {heads.attend(c, all, {{0, 11}, {11, 9, 0}, {20, 13, 0}, {33, 7}})};
      },
      [&](const Context&) -> Tensors {
        const Tensor second = causal(at::cat({all.slice(0, 0, 11), all.slice(0, 20, 33)}));
        return {
            at::cat({causal(all.slice(0, 0, 20)), second.slice(0, 11), causal(all.slice(0, 33))})};
      });
}

INSTANTIATE_TEST_SUITE_P(, Attention, KernelTest::every_precision(), KernelTest::name);

}  // namespace
}  // namespace hone::testing
