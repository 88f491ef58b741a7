#include "hone/text/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <string>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Bpe::Bpe(Vocabulary tokens, std::span<const MergeRule> rules, Options options)
    : WordModel(std::move(tokens), options.fallback),
      options_(options),
      merges_(std::bit_ceil(2 * rules.size() + 1)) {
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const std::string spelling = spell_bytes(std::string(1, static_cast<char>(byte)));
    byte_ids_[byte] = vocabulary().find(spelling).value_or(-1);
  }
  std::string joined;
  int32_t rank = 0;
  for (const auto& [first, second] : rules) {
    const auto left = vocabulary().find(first);
    const auto right = vocabulary().find(second);
    const auto id = vocabulary().find(joined.assign(first).append(second));
    if (!left || !right || !id) {
      throw InputError("the merge `{} {}` uses a token that the vocabulary lacks", first, second);
    }
    merges_[slot_of(*left, *right)] = {pair_key(*left, *right), rank++, *id};
  }
}

bool Bpe::covers_every_byte() const {
  return options_.alphabet == Alphabet::kBytes && std::ranges::min(byte_ids_) >= 0;
}

size_t Bpe::slot_of(int32_t left, int32_t right) const {
  const uint64_t pair = pair_key(left, right);
  const size_t mask = merges_.size() - 1;
  size_t slot = (pair * 0x9e3779b97f4a7c15 >> 36) & mask;
  while (merges_[slot].pair != pair && merges_[slot].pair != kNoPair) slot = (slot + 1) & mask;
  return slot;
}

void Bpe::spell_out(std::string_view word, std::vector<Piece>& pieces) const {
  for (size_t at = 0; at < word.size();) {
    if (options_.alphabet == Alphabet::kBytes) {
      // Some vocabularies lack a few control bytes; their models were trained with those left out.
      const int32_t id = byte_ids_[static_cast<uint8_t>(word[at++])];
      if (id >= 0) pieces.push_back({id, static_cast<uint32_t>(at)});
      continue;
    }
    const size_t start = at;
    next_character(word, at);
    const std::string_view text = word.substr(start, at - start);
    if (const auto id = vocabulary().find(text)) {
      pieces.push_back({*id, static_cast<uint32_t>(at)});
    } else {
      fall_back(text, start, pieces);
    }
  }
}

// Applies the best-ranked merge, leftmost first, until none is left: n log n through a heap.
void Bpe::merge(std::vector<Piece>& pieces) const {
  struct Neighbours {
    int32_t previous;
    int32_t next;
  };
  thread_local std::vector<Neighbours> thread_links;
  thread_local std::vector<uint64_t> thread_heap;
  std::vector<Neighbours>& links = thread_links;
  std::vector<uint64_t>& heap = thread_heap;  // Of (rank, position).

  const auto count = static_cast<int32_t>(pieces.size());
  const auto merge_at = [&](int32_t at) -> const Merge* {
    if (at < 0 || pieces[at].id < 0 || links[at].next == count) return nullptr;
    const Merge& found = merges_[slot_of(pieces[at].id, pieces[links[at].next].id)];
    return found.pair == kNoPair ? nullptr : &found;
  };
  const auto offer = [&](int32_t at) {
    if (const Merge* found = merge_at(at)) {
      heap.push_back(pair_key(found->rank, at));
      std::ranges::push_heap(heap, std::greater{});
    }
  };

  links.resize(count);
  for (int32_t at = 0; at < count; ++at) links[at] = {at - 1, at + 1};
  for (int32_t at = 0; at < count; ++at) offer(at);
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater{});
    const uint64_t best = heap.back();
    heap.pop_back();
    const auto at = static_cast<int32_t>(best);
    const Merge* found = merge_at(at);
    if (found == nullptr || pair_key(found->rank, at) != best) continue;  // Outdated.
    const int32_t absorbed = links[at].next;
    pieces[at] = {found->id, pieces[absorbed].end};
    pieces[absorbed].id = -1;
    links[at].next = links[absorbed].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    offer(links[at].previous);
    offer(at);
  }
  std::erase_if(pieces, [](Piece piece) { return piece.id < 0; });
}

void Bpe::encode_afresh(std::string_view word, std::vector<Piece>& pieces) const {
  if (options_.ignore_merges) {
    const bool bytes = options_.alphabet == Alphabet::kBytes;
    if (const auto id = bytes ? vocabulary().find(spell_bytes(word)) : vocabulary().find(word)) {
      pieces.push_back({*id, static_cast<uint32_t>(word.size())});
      return;
    }
  }
  spell_out(word, pieces);
  if (merges_.size() > 1) merge(pieces);
}

}  // namespace hone::text
