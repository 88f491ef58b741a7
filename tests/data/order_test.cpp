#include <map>
#include <numeric>
#include <set>

#include "hone/data/combine.h"
#include "hone/data/permutation.h"
#include "hone/data/sampler.h"
#include "support/support.h"

namespace hone::data {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;
using ::testing::UnorderedElementsAreArray;

std::vector<int32_t> range(int32_t first, int32_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

// Each row repeats its own number, a few times.
Dataset numbered(int32_t first, int32_t count) {
  std::vector<Example> examples;
  for (const int32_t number : range(first, count)) {
    examples.push_back(fully_scored(std::vector<int32_t>(2 + number % 5, number)));
  }
  return Dataset(examples);
}

// Also checks the dataset's figures against its rows.
std::vector<int32_t> numbers_in(const Dataset& dataset) {
  std::vector<int32_t> numbers;
  Stats counted;
  for (int64_t i = 0; i < dataset.size(); ++i) {
    const Example row = dataset.example(i);
    numbers.push_back(row.tokens.front());
    counted.add(Stats::of_row(row.size(), row.scored_count()));
  }
  EXPECT_EQ(dataset.stats(), counted);
  return numbers;
}

std::vector<int32_t> epoch_of(const Sampler& sampler, int64_t epoch) {
  std::vector<int32_t> numbers;
  for (int64_t step = 1; step <= sampler.steps_per_epoch(); ++step) {
    for (const Example& row : sampler.examples(epoch * sampler.steps_per_epoch() + step)) {
      numbers.push_back(row.tokens.front());
    }
  }
  return numbers;
}

TEST(Permutation, HoldsEveryIndexOnce) {
  for (const int32_t size : {1, 2, 3, 63, 64, 65, 256, 257, 1000}) {
    const Permutation order(size, Random(size));
    std::set<int64_t> seen;
    for (int32_t i = 0; i < size; ++i) seen.insert(order(i));
    EXPECT_THAT(seen, ElementsAreArray(range(0, size)));
  }
}

TEST(Permutation, FavoursNoOrderOfASmallSet) {
  constexpr int kOrders = 24;
  constexpr int kEach = 200;
  std::map<int64_t, int> counts;
  for (int seed = 0; seed < kOrders * kEach; ++seed) {
    const Permutation order(4, Random(seed));
    ++counts[order(0) * 16 + order(1) * 4 + order(2)];
  }
  ASSERT_EQ(counts.size(), kOrders);
  double chi_square = 0;
  for (const auto& [order, count] : counts) chi_square += (count - kEach) * (count - kEach);
  EXPECT_LT(chi_square / kEach, 49.7);  // The 99.9th percentile at 23 degrees of freedom.
}

TEST(Permutation, KeepsTheOrderThatSavedRunsResumeOn) {
  const Permutation order(int64_t{1} << 36, Random(7));
  EXPECT_THAT((std::vector{order(0), order(1), order(2)}),
              ElementsAre(64030301692, 18419180261, 57938955166));
}

TEST(Sampler, EachEpochHoldsEveryRowInANewOrder) {
  const Sampler sampler(numbered(0, 50), 8, true, 1);
  EXPECT_EQ(sampler.steps_per_epoch(), 7);
  EXPECT_EQ(sampler.examples(7).size(), 2);
  EXPECT_THAT(epoch_of(sampler, 0), UnorderedElementsAreArray(range(0, 50)));
  EXPECT_THAT(epoch_of(sampler, 1), UnorderedElementsAreArray(range(0, 50)));
  EXPECT_NE(epoch_of(sampler, 0), epoch_of(sampler, 1));
}

TEST(Sampler, TheOrderDependsOnTheSeedButNotOnTheBatchSize) {
  const auto order = [](int64_t batch_size, uint64_t seed) {
    return epoch_of(Sampler(numbered(0, 50), batch_size, true, seed), 3);
  };
  EXPECT_EQ(order(8, 1), order(100, 1));
  EXPECT_NE(order(8, 1), order(8, 2));
}

TEST(Sampler, KeepsTheFileOrderWithoutShuffling) {
  EXPECT_EQ(epoch_of(Sampler(numbered(0, 10), 3, false, 1), 2), range(0, 10));
}

TEST(Combine, ConcatenationSkipsEmptyParts) {
  EXPECT_EQ(numbers_in(concatenate({Dataset(), numbered(0, 3), Dataset(), numbered(3, 4)})),
            range(0, 7));
}

TEST(Combine, HoldingOutSplitsTheRowsAndKeepsTheirOrder) {
  for (int32_t size = 2; size <= 24; ++size) {
    for (int32_t count = 1; count < size; ++count) {
      const HoldOut sides = hold_out(numbered(0, size), count, Random(size));
      const std::vector<int32_t> held = numbers_in(sides.held);
      std::vector<int32_t> all;
      std::ranges::merge(numbers_in(sides.kept), held, std::back_inserter(all));
      ASSERT_EQ(all, range(0, size));
      ASSERT_EQ(held.size(), count);
    }
  }
}

TEST(Combine, AMixtureHoldsEveryRowInTheWeightsShares) {
  const std::vector parts = {numbered(0, 10), numbered(100, 40), numbered(200, 7)};
  const std::vector<int32_t> mixed = numbers_in(mix(parts, std::vector{3.0, 1.0, 0.5}));
  std::map<int32_t, int> per_part;
  std::map<int32_t, int> per_part_early;
  for (size_t i = 0; i < mixed.size(); ++i) {
    ++per_part[mixed[i] / 100];
    if (i < 18) ++per_part_early[mixed[i] / 100];
  }
  EXPECT_EQ(per_part, (std::map<int32_t, int>{{0, 120}, {1, 40}, {2, 20}}));
  EXPECT_EQ(per_part_early, (std::map<int32_t, int>{{0, 12}, {1, 4}, {2, 2}}));
  EXPECT_EQ(std::set(mixed.begin(), mixed.end()).size(), 57);
}

TEST(Combine, RefusesWeightsTooFarApart) {
  const std::vector parts = {numbered(0, 2), numbered(2, 2)};
  const std::vector weights = {1.0, 1e-300};
  EXPECT_THAT([&] { mix(parts, weights); }, testing::refuses("data.train", "weights"));
}

}  // namespace
}  // namespace hone::data
