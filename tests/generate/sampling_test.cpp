#include "hone/generate/sampling.h"

#include <cmath>
#include <vector>

#include "hone/base/random.h"
#include "hone/generate/device_sampling.h"
#include "hone/ops/host_tensors.h"
#include "support/support.h"

namespace hone::generate {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

// The logits of the probabilities 0.15, 0.5, 0.05 and 0.3.
const std::vector<float> kLogits = {std::log(1.5F), std::log(5.F), std::log(0.5F), std::log(3.F)};

void expect_shares(const Sampling& sampling, const std::vector<double>& expected) {
  constexpr int kDraws = 20000;
  std::vector<double> shares(kLogits.size());
  for (int i = 0; i < kDraws; ++i) shares[choose(kLogits, sampling, i).token] += 1.0 / kDraws;
  EXPECT_THAT(shares, Pointwise(DoubleNear(0.01), expected));
}

TEST(Sampling, ADeviceChoosesWhatTheHostDoes) {
  constexpr int64_t kRows = 200;
  constexpr int64_t kVocabulary = 300;
  std::vector<float> logits(kRows * kVocabulary);
  for (size_t i = 0; i < logits.size(); ++i)
    logits[i] = static_cast<float>(8 * Random(3).uniform(i));
  std::vector<Draw> draws;
  for (int64_t row = 0; row + 3 < kRows; ++row) {
    draws.push_back({{0.6 * (row % 3), row % 4 == 0 ? 20 : 0, row % 5 == 0 ? 0.7 : 1, 9,
                      row % 7 == 0 ? 0.2 : 0},
                     row});
  }
  const std::vector<Choice> choices =
      choose_on_device(ops::reference(), ops::float_tensor(logits).view({kRows, -1}), draws);
  ASSERT_EQ(choices.size(), draws.size());
  for (size_t row = 0; row < draws.size(); ++row) {
    const Choice expected = choose(std::span(logits).subspan(row * kVocabulary, kVocabulary),
                                   draws[row].sampling, draws[row].index);
    EXPECT_EQ(choices[row].token, expected.token) << row;
    EXPECT_NEAR(choices[row].log_probability, expected.log_probability, 1e-5);
    EXPECT_NEAR(choices[row].entropy, expected.entropy, 1e-4);
  }
}

TEST(Sampling, FollowsTheSoftmaxAtTheTemperature) {
  expect_shares({.temperature = 1}, {0.15, 0.5, 0.05, 0.3});
  expect_shares({.temperature = 0.5}, {9.0 / 146, 100.0 / 146, 1.0 / 146, 36.0 / 146});
  expect_shares({.temperature = 1e-30}, {0, 1, 0, 0});
  expect_shares({.temperature = 0}, {0, 1, 0, 0});
}

TEST(Sampling, TopPKeepsTheTokenThatCrossesIt) {
  expect_shares({.temperature = 1, .top_p = 0.6}, {0, 0.625, 0, 0.375});
  expect_shares({.temperature = 1, .top_p = 1e-9}, {0, 1, 0, 0});
}

TEST(Sampling, TopPCountsWithinWhatTopKLeaves) {
  expect_shares({.temperature = 1, .top_k = 2}, {0, 0.625, 0, 0.375});
  expect_shares({.temperature = 1, .top_k = 2, .top_p = 0.6}, {0, 1, 0, 0});
}

TEST(Sampling, MinPIsAShareOfTheLikeliestTokenAtTheTemperature) {
  expect_shares({.temperature = 1, .min_p = 0.5}, {0, 0.625, 0, 0.375});
  expect_shares({.temperature = 0.5, .min_p = 0.5}, {0, 1, 0, 0});
  expect_shares({.temperature = 1, .min_p = 1}, {0, 1, 0, 0});
}

TEST(Sampling, RefusesLogitsThatAreNotFinite) {
  EXPECT_THROW(choose(std::vector<float>{1, NAN}, {}, 0), Error);
}

}  // namespace
}  // namespace hone::generate
