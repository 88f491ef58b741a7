#include "hone/data/batching.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>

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

// The longest item goes to whoever has the fewest tokens so far. Those that stay keep their order.
template <class Item, class Size>
void keep_portion(std::vector<Item>& items, Portion portion, const Size& size_of) {
  if (portion.count == 1) return;
  std::vector<std::pair<int64_t, size_t>> longest_first;
  longest_first.reserve(items.size());
  for (const Item& item : items) {
    longest_first.emplace_back(-std::invoke(size_of, item), longest_first.size());
  }
  std::ranges::sort(longest_first);
  std::vector<int64_t> loads(portion.count);
  std::set<size_t> own;
  for (const auto& [negated_size, index] : longest_first) {
    const auto lightest = std::ranges::min_element(loads);
    *lightest -= negated_size;
    if (lightest - loads.begin() == portion.index) own.insert(index);
  }
  std::vector<Item> kept;
  kept.reserve(own.size());
  for (const size_t index : own) kept.push_back(std::move(items[index]));
  items = std::move(kept);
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

// Some neighbouring examples of a group, without those that have nothing to score.
struct Tree {
  std::vector<std::pair<const Example*, Inputs>> members;
  int32_t shared = 0;  // Input tokens that all of them have.

  int64_t size() const {
    int64_t tokens = shared;
    for (const auto& [example, inputs] : members) tokens += inputs.size - shared;
    return tokens;
  }

  void add(const Example& example, const Inputs& inputs) {
    const auto& first = (members.empty() ? example : *members[0].first).tokens;
    const int64_t alike = std::ranges::mismatch(first, example.tokens).in1 - first.begin();
    shared = static_cast<int32_t>(std::min({members.empty() ? alike : shared, alike, inputs.size}));
    members.emplace_back(&example, inputs);
  }

  void append_to(Batch& batch, Random noise) const {
    const auto start = static_cast<int32_t>(batch.size());
    const auto parent =
        shared > 0 ? static_cast<int32_t>(batch.segments.size()) : Segment::kNoParent;
    const auto add_tokens = [&](const auto& member, int32_t begin, int32_t end, int32_t above) {
      if (end > begin)
        batch.segments.push_back({static_cast<int32_t>(batch.size()), end - begin, above});
      for (int32_t i = begin; i < end; ++i) {
        batch.tokens.push_back(member.first->tokens[i]);
        batch.positions.push_back(i);
        batch.noise.push_back(noise.fork(member.second.row).bits(i));
      }
    };
    add_tokens(members[0], 0, shared, Segment::kNoParent);
    for (const auto& member : members) {
      const auto& [example, inputs] = member;
      const auto own = static_cast<int32_t>(batch.size()) - shared;
      add_tokens(member, shared, static_cast<int32_t>(inputs.size), parent);
      for (int32_t i = 0; i < inputs.size; ++i) {
        if (example->labels[i + 1] == kUnscored) continue;
        batch.scored.push_back((i < shared ? start : own) + i);
        batch.targets.push_back(example->labels[i + 1]);
        batch.rows.push_back(inputs.row);
      }
    }
  }
};

}  // namespace

std::vector<Batch> make_shared_batches(std::span<const Group> groups, int64_t max_tokens,
                                       Random noise, Portion portion) {
  std::vector<Tree> trees;
  int32_t row = 0;
  int64_t longest = 0;
  for (const Group& group : groups) {
    const size_t earlier = trees.size();
    for (const Example& example : group) {
      require(example.borders.empty(), "an example of a group has several documents");
      const Inputs inputs = find_inputs(example, row++);
      if (inputs.size == 0) continue;
      longest = std::max(longest, example.size());
      if (trees.size() > earlier) {
        Tree larger = trees.back();
        larger.add(example, inputs);
        if (larger.size() <= max_tokens) {
          trees.back() = std::move(larger);
          continue;
        }
      }
      trees.emplace_back().add(example, inputs);
    }
  }
  keep_portion(trees, portion, &Tree::size);
  std::vector<Batch> batches;
  for (const Tree& tree : trees) {
    if (batches.empty() || batches.back().size() + tree.size() > max_tokens)
      batches.push_back({.longest = longest});
    tree.append_to(batches.back(), noise);
  }
  return batches;
}

std::vector<Batch> make_batches(std::span<const Example> examples, int64_t max_tokens, Random noise,
                                Portion portion) {
  require(max_tokens > 0, "a batch cannot hold at most {} tokens", max_tokens);
  std::vector<Inputs> all;
  int64_t longest = 0;
  for (int32_t row = 0; row < std::ssize(examples); ++row) {
    Inputs inputs = find_inputs(examples[row], row);
    longest = std::max(longest, inputs.longest);
    if (inputs.size > 0) all.push_back(std::move(inputs));
  }
  keep_portion(all, portion, &Inputs::size);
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
