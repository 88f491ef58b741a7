#include "hone/data/batching.h"

#include <algorithm>
#include <ranges>

#include "hone/base/error.h"

namespace hone::data {
namespace {

// An example's documents, each without the tokens from its last target on: no output of theirs is
// scored, and nothing attends to them.
struct Inputs {
  int32_t row = 0;
  std::vector<Segment> documents;
  int64_t size = 0;
  int64_t longest = 0;  // Of the whole documents.
};

Inputs find_inputs(const Example& example, int32_t row) {
  Inputs inputs{.row = row};
  int32_t begin = 0;
  const auto end_document = [&](int32_t end) {
    int32_t last = end - 1;
    while (last > begin && example.labels[last] == kUnscored) --last;
    if (last > begin) {
      inputs.documents.push_back({begin, last - begin});
      inputs.size += last - begin;
    }
    inputs.longest = std::max<int64_t>(inputs.longest, end - begin);
    begin = end;
  };
  std::ranges::for_each(example.borders, end_document);
  end_document(static_cast<int32_t>(example.size()));
  return inputs;
}

bool overflows(int64_t filled, const Inputs& next, int64_t limit) {
  return filled > 0 && filled + next.size > limit;
}

int64_t count_batches(std::span<const Inputs> all, int64_t limit) {
  int64_t count = 1;
  int64_t filled = 0;
  for (const Inputs& inputs : all) {
    if (overflows(filled, inputs, limit)) {
      ++count;
      filled = 0;
    }
    filled += inputs.size;
  }
  return count;
}

// The lowest limit that needs no more batches than `max_tokens` does.
int64_t even_limit(std::span<const Inputs> all, int64_t max_tokens) {
  const int64_t fewest = count_batches(all, max_tokens);
  if (fewest == 1) return max_tokens;
  const auto limits = std::views::iota(int32_t{1}, static_cast<int32_t>(max_tokens) + 1);
  return *std::ranges::partition_point(
      limits, [&](int32_t limit) { return count_batches(all, limit) > fewest; });
}

void append(Batch& batch, const Example& example, const Inputs& inputs, Random noise) {
  for (const Segment& document : inputs.documents) {
    batch.segments.push_back({static_cast<int32_t>(batch.size()), document.length});
    for (int32_t i = document.begin; i < document.end(); ++i) {
      if (example.labels[i + 1] != kUnscored) {
        batch.scored.push_back(static_cast<int32_t>(batch.size()));
        batch.targets.push_back(example.labels[i + 1]);
        batch.rows.push_back(inputs.row);
      }
      batch.tokens.push_back(example.tokens[i]);
      batch.positions.push_back(i - document.begin);
      batch.noise.push_back(noise.bits(i));
    }
  }
}

}  // namespace

std::vector<Batch> make_batches(std::span<const Example> examples, int64_t max_tokens,
                                Random noise) {
  require(max_tokens > 0, "a batch cannot hold at most {} tokens", max_tokens);
  std::vector<Inputs> all;
  int64_t longest = 0;
  for (int32_t row = 0; row < std::ssize(examples); ++row) {
    Inputs inputs = find_inputs(examples[row], row);
    longest = std::max(longest, inputs.longest);
    if (inputs.size > 0) all.push_back(std::move(inputs));
  }
  constexpr int64_t kMostTokens = int64_t{1} << 30;  // A batch's indices have 32 bits.
  const int64_t limit = even_limit(all, std::min(max_tokens, kMostTokens));
  std::vector<Batch> batches;
  for (const Inputs& inputs : all) {
    if (batches.empty() || overflows(batches.back().size(), inputs, limit))
      batches.push_back({.longest = longest});
    append(batches.back(), examples[inputs.row], inputs, noise.fork(inputs.row));
  }
  return batches;
}

}  // namespace hone::data
