#include "hone/data/lanes.h"

#include <cmath>
#include <set>

#include "hone/data/batching.h"
#include "support/support.h"

namespace hone::data {
namespace {

// With about the spread of GSM8K's rows.
std::vector<Batch> rows_of_step(int64_t step, int64_t count) {
  const Random random = Random(1).fork(step);
  std::vector<Example> examples;
  for (int64_t row = 0; row < count; ++row) {
    const double length =
        70 + 75 * -std::log(random.uniform(2 * row) * random.uniform(2 * row + 1)) * 0.75;
    examples.push_back(fully_scored(std::vector<int32_t>(std::min<size_t>(length, 480), 7)));
  }
  return make_batches(examples, 1, Random(0));
}

struct Packing {
  int64_t rows, lanes, most_tokens;
};

class Lanes : public ::testing::TestWithParam<Packing> {};

TEST_P(Lanes, KeepEveryPredictionInFewShapesWithLittlePadding) {
  const auto [rows, lanes, most_tokens] = GetParam();
  std::set<int64_t> shapes;
  double tokens = 0;
  double room = 0;
  for (int64_t step = 0; step < 100; ++step) {
    const std::vector<Batch> batches = rows_of_step(step, rows);
    std::vector<int64_t> missing;
    missing.reserve(batches.size());
    for (const Batch& batch : batches) missing.push_back(batch.size());
    for (const Batch& batch : pack_lanes(batches, lanes, most_tokens)) {
      ASSERT_EQ(batch.lanes, lanes);
      ASSERT_LE(batch.size(), lanes * most_tokens);
      shapes.insert(batch.size());
      room += batch.size();
      for (const RowSpan& span : batch.row_spans()) missing[span.row] -= span.count;
    }
    ASSERT_THAT(missing, ::testing::Each(0));
    for (const Batch& batch : batches) tokens += batch.size();
  }
  EXPECT_LT(1 - tokens / room, 0.03);
  EXPECT_LE(shapes.size(), 8);
}

INSTANTIATE_TEST_SUITE_P(Steps, Lanes,
                         ::testing::Values(Packing{16, 1, 2048}, Packing{32, 1, 2048},
                                           Packing{64, 4, 4096}, Packing{128, 8, 1024},
                                           Packing{1024, 64, 4096}));

}  // namespace
}  // namespace hone::data
