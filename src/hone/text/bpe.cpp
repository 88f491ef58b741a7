#include "hone/text/bpe.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <functional>
#include <limits>
#include <string>

#include "hone/base/error.h"
#include "hone/text/unicode.h"

namespace hone::text {
namespace {

// Most words recur, so each thread remembers its latest word for each hash value: 4 MiB at most.
struct alignas(64) CachedWord {
  static constexpr size_t kSlots = 1 << 16;

  uint32_t serial = 0;
  uint8_t size = 0;
  uint8_t count = 0;
  std::array<char, 18> text{};
  std::array<Bpe::Piece, 5> pieces{};
};

uint32_t next_serial() {
  static std::atomic<uint32_t> last = 0;
  return ++last;
}

uint64_t pair_key(int32_t left, int32_t right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

}  // namespace

Bpe::Bpe(Vocabulary vocabulary, std::span<const MergeRule> rules, Options options)
    : vocabulary_(std::move(vocabulary)),
      options_(options),
      merges_(std::bit_ceil(2 * rules.size() + 1)),
      serial_(next_serial()) {
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    const std::string spelling = spell_bytes(std::string(1, static_cast<char>(byte)));
    byte_ids_[byte] = vocabulary_.find(spelling).value_or(-1);
  }
  std::string joined;
  int32_t rank = 0;
  for (const auto& [first, second] : rules) {
    const auto left = vocabulary_.find(first);
    const auto right = vocabulary_.find(second);
    const auto id = vocabulary_.find(joined.assign(first).append(second));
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
    const auto character = static_cast<uint32_t>(next_character(word, at));
    const std::string_view text = word.substr(start, at - start);
    const auto id = vocabulary_.find(text);
    if (!id) {
      throw InputError("the character {:?} (U+{:04X}) is not in the tokenizer's vocabulary", text,
                       character);
    }
    pieces.push_back({*id, static_cast<uint32_t>(at)});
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
  if (word.size() > std::numeric_limits<int32_t>::max()) {
    throw InputError("a word is longer than 2 GiB; split the text");
  }
  pieces.clear();
  if (options_.ignore_merges) {
    const bool bytes = options_.alphabet == Alphabet::kBytes;
    if (const auto id = bytes ? vocabulary_.find(spell_bytes(word)) : vocabulary_.find(word)) {
      pieces.push_back({*id, static_cast<uint32_t>(word.size())});
      return;
    }
  }
  spell_out(word, pieces);
  if (merges_.size() > 1) merge(pieces);
}

std::span<const Bpe::Piece> Bpe::encode(std::string_view word) const {
  thread_local std::vector<CachedWord> cache(CachedWord::kSlots);
  CachedWord& cached = cache[std::hash<std::string_view>{}(word) % CachedWord::kSlots];
  if (cached.serial == serial_ && std::string_view(cached.text.data(), cached.size) == word) {
    return {cached.pieces.data(), cached.count};
  }
  thread_local std::vector<Piece> pieces;
  encode_afresh(word, pieces);
  if (word.size() <= cached.text.size() && pieces.size() <= cached.pieces.size()) {
    cached.serial = serial_;
    cached.size = static_cast<uint8_t>(word.size());
    cached.count = static_cast<uint8_t>(pieces.size());
    std::ranges::copy(word, cached.text.begin());
    std::ranges::copy(pieces, cached.pieces.begin());
  }
  return pieces;
}

}  // namespace hone::text
