#include "hone/data/batching.h"

#include <tuple>

#include "hone/data/packer.h"
#include "support/support.h"

namespace hone::data {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr int32_t kNo = kUnscored;

std::vector<int64_t> batch_sizes(const std::vector<int>& inputs, int64_t max_tokens) {
  std::vector<Example> examples;
  examples.reserve(inputs.size());
  for (const int size : inputs) examples.push_back(fully_scored(std::vector<int32_t>(size + 1)));
  std::vector<int64_t> sizes;
  for (const Batch& batch : make_batches(examples, max_tokens, Random(0))) {
    sizes.push_back(batch.size());
  }
  return sizes;
}

TEST(Batching, PackedDocumentsShareNeitherPositionsNorPredictions) {
  const std::vector<Example> examples = {
      {{1, 2, 3, 4, 5, 6, 7}, {kNo, 2, 3, kNo, kNo, 6, kNo}, {3}},
      {{8, 9}, {kNo, kNo}},
      {{10, 11}, {kNo, 12}}};
  const std::vector<Batch> batches = make_batches(examples, 100, Random(0));
  ASSERT_EQ(batches.size(), 1);
  const Batch& batch = batches[0];
  EXPECT_THAT(batch.tokens, ElementsAre(1, 2, 4, 5, 10));
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 0, 1, 0));
  EXPECT_THAT(batch.segments, ElementsAre(Segment{0, 2}, Segment{2, 2}, Segment{4, 1}));
  EXPECT_THAT(batch.scored, ElementsAre(0, 1, 3, 4));
  EXPECT_THAT(batch.targets, ElementsAre(2, 3, 6, 12));
  EXPECT_THAT(batch.rows, ElementsAre(0, 0, 0, 2));
}

TEST(Batching, MakesTheFewestBatchesAndEvensThem) {
  EXPECT_THAT(batch_sizes({2, 2, 2, 2, 2, 2}, 10), ElementsAre(6, 6));
  EXPECT_THAT(batch_sizes({3, 30, 3, 3}, 10), ElementsAre(3, 30, 6));
  EXPECT_THAT(batch_sizes({5, 5}, INT64_MAX), ElementsAre(10));
  EXPECT_THAT(batch_sizes({0}, 10), IsEmpty());
}

TEST(Batching, TheLimitChangesNoTokenTargetOrNoise) {
  std::vector<Example> examples;
  for (int32_t size = 2; size < 20; ++size) {
    examples.push_back(fully_scored(std::vector<int32_t>(size, size)));
  }
  const auto predictions = [&](int64_t max_tokens) {
    std::vector<std::tuple<int32_t, int32_t, uint64_t, int32_t, int32_t>> all;
    for (const Batch& batch : make_batches(examples, max_tokens, Random(3))) {
      for (size_t i = 0; i < batch.scored.size(); ++i) {
        const int32_t at = batch.scored[i];
        all.emplace_back(batch.tokens[at], batch.positions[at], batch.noise[at], batch.targets[i],
                         batch.rows[i]);
      }
    }
    return all;
  };
  for (const int64_t max_tokens : {1, 17, 64}) EXPECT_EQ(predictions(max_tokens), predictions(999));
}

std::vector<Example> pack(const std::vector<Document>& documents, const Settings& settings) {
  std::vector<Example> rows;
  Packer packer(settings, [&](const Example& row, int32_t /*cut*/) { rows.push_back(row); });
  for (const Document& document : documents) packer.add(document);
  packer.finish();
  return rows;
}

Document flowing(const std::vector<int32_t>& tokens, Piece piece = {}) {
  return {.example = {.tokens = tokens}, .piece = piece};
}

TEST(Packer, TextRunsOnFromRowToRow) {
  const std::vector documents = {flowing({1, 2}), flowing({3, 4, 5, 6})};
  EXPECT_THAT(pack(documents, {.pack = true, .max_length = 4}),
              ElementsAre(Example{{1, 2, 3, 4}, {kNo, 2, kNo, 4}, {2}}, fully_scored({5, 6})));
  EXPECT_THAT(pack(documents, {.pack = true, .isolate_documents = false, .max_length = 4}),
              ElementsAre(fully_scored({1, 2, 3, 4}), fully_scored({5, 6})));
}

TEST(Packer, ALoneLastTokenIsStillScored) {
  EXPECT_THAT(pack({flowing({1, 2, 3, 4})}, {.pack = true, .max_length = 3}),
              ElementsAre(fully_scored({1, 2, 3}), fully_scored({3, 4})));
}

TEST(Packer, PiecesOfADocumentHaveNoBorderBetweenThem) {
  const std::vector pieces = {flowing({1}, {true, false}), flowing({2}, {false, false}),
                              flowing({3}, {false, true})};
  for (const bool packed : {true, false}) {
    EXPECT_THAT(pack(pieces, {.pack = packed, .max_length = 8}),
                ElementsAre(fully_scored({1, 2, 3})));
  }
}

TEST(Packer, AnAnswerStaysInTheRowOfItsPrompt) {
  const Document pair{{{1, 2, 3}, {kNo, kNo, 3}}};
  EXPECT_THAT(
      pack({pair, pair, pair}, {.pack = true, .max_length = 8}),
      ElementsAre(Example{{1, 2, 3, 1, 2, 3}, {kNo, kNo, 3, kNo, kNo, 3}, {3}}, pair.example));
}

}  // namespace
}  // namespace hone::data
