#include "hone/text/vocabulary.h"

#include <bit>

#include "hone/base/error.h"

namespace hone::text {

Vocabulary::Vocabulary(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1), -1) {}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>{}(token)&mask;
  while (slots_[slot] >= 0 && this->token(slots_[slot]) != token) slot = (slot + 1) & mask;
  return slot;
}

void Vocabulary::add(std::string_view token, int32_t id) {
  require(2 * static_cast<size_t>(count_) + 1 < slots_.size(), "the vocabulary is full");
  if (!this->token(id).empty()) {
    throw InputError("the tokens `{}` and `{}` both have the id {}", this->token(id), token, id);
  }
  if (id >= id_limit()) places_.resize(id + 1);
  places_[id] = {static_cast<uint32_t>(letters_.size()), static_cast<uint32_t>(token.size())};
  letters_ += token;
  slots_[slot_of(token)] = id;
  ++count_;
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const int32_t id = slots_[slot_of(token)];
  return id >= 0 ? std::optional(id) : std::nullopt;
}

std::string_view Vocabulary::token(int32_t id) const {
  if (id < 0 || id >= id_limit()) return {};
  return {letters_.data() + places_[id].begin, places_[id].size};
}

}  // namespace hone::text
