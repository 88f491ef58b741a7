#include "hone/data/packer.h"

#include <algorithm>
#include <utility>

#include "hone/base/error.h"
#include "hone/data/preferences.h"

namespace hone::data {

Packer::Packer(const Settings& settings, Sink sink) : settings_(settings), sink_(std::move(sink)) {}

void Packer::add(Document document) {
  const bool ends = document.piece.last;
  losses_.split += document.is_split_off ? 1 : 0;
  if (settings_.kind == RowKind::kPairs) {
    add_pair(document);
  } else if (document.flows() || !document.piece.whole()) {
    add_flowing(document);
  } else {
    add_whole(std::move(document));
  }
  if (ends && !settings_.pack) end_row();
}

Losses Packer::finish() {
  end_row();
  return losses_;
}

void Packer::add_flowing(const Document& document) {
  origin_ = document.origin;
  bool starts = document.piece.first;
  for (const int32_t token : document.example.tokens) {
    if (row_.size() >= settings_.max_length) end_row();
    if (starts) start_document(document.example);
    const bool scored = row_.size() > 0 && !(starts && settings_.isolate_documents);
    row_.tokens.push_back(token);
    row_.labels.push_back(scored ? token : kUnscored);
    starts = false;
  }
}

void Packer::add_whole(Document document) {
  Example& example = document.example;
  const int64_t length = example.size();
  // Each of its documents may end in a token that is only a target.
  const int64_t limit =
      settings_.longest_whole_row() + (settings_.score_last ? std::ssize(example.borders) + 1 : 0);
  check_length(length, limit);
  if (length > limit) {
    example.tokens.resize(settings_.overlong == config::Overlong::kDrop ? 0 : limit);
    example.labels.resize(example.tokens.size());
  }
  if (settings_.kind == RowKind::kClassified ? example.size() == 0 : example.scored_count() == 0) {
    drop(document.origin);
    return;
  }
  if (settings_.has_labels()) {
    if (length > example.size()) note_cut(document.origin, length);
    if (settings_.keeps_rows) example.row += '\n';
    sink_(example, std::exchange(cut_, 0));
    return;
  }
  if (row_.size() + example.size() > settings_.max_length) end_row();
  if (length > example.size()) note_cut(document.origin, length);
  start_document(example);
  for (const int32_t border : example.borders) {
    if (settings_.isolate_documents && border < example.size()) {
      row_.borders.push_back(static_cast<int32_t>(row_.size()) + border);
    }
  }
  row_.tokens.insert(row_.tokens.end(), example.tokens.begin(), example.tokens.end());
  row_.labels.insert(row_.labels.end(), example.labels.begin(), example.labels.end());
}

// The limit is each side's.
void Packer::add_pair(const Document& document) {
  std::array<Example, 2> sides = sides_of(document.example);
  const int64_t longest = std::max(sides[0].size(), sides[1].size());
  const int64_t limit = settings_.longest_whole_row();
  check_length(longest, limit);
  for (Example& side : sides) {
    side.tokens.resize(std::min(side.size(), limit));
    side.labels.resize(side.tokens.size());
  }
  row_ = join_sides(sides);
  if (longest > limit && settings_.overlong == config::Overlong::kDrop) row_ = {};
  if (row_.size() == 0) {
    drop(document.origin);
    return;
  }
  if (longest > limit) note_cut(document.origin, longest);
  row_.row = document.example.row;
  row_.margin = document.example.margin;
}

void Packer::check_length(int64_t length, int64_t limit) const {
  if (length <= limit || !settings_.refuses_overlong()) return;
  throw InputError(
      "the row has {0} tokens, and the model has {1} positions; shorten it, or set "
      "data.max_length: {1} to cut such rows or data.overlong: drop to leave them out",
      length, settings_.longest_whole_row());
}

void Packer::note_cut(Origin origin, int64_t length) {
  if (losses_.longest_cut == 0) losses_.first_cut = origin;
  losses_.longest_cut = std::max(losses_.longest_cut, length);
  ++cut_;
}

void Packer::start_document(const Example& document) {
  row_.row += document.row;
  if (row_.size() > 0 && settings_.isolate_documents) {
    row_.borders.push_back(static_cast<int32_t>(row_.size()));
  }
}

void Packer::end_row() {
  if (row_.size() == 0) return;
  // A lone token is the end of a document that flowed over; it needs one before it to be scored.
  if (row_.size() == 1) row_ = fully_scored({token_before_row_, row_.tokens.front()});
  token_before_row_ = row_.tokens.back();
  if (settings_.keeps_rows) row_.row += '\n';  // A store has a text for all of its rows, or none.
  if (row_.scored_count() > 0) {
    sink_(row_, cut_);
  } else {
    drop(origin_);
  }
  row_.tokens.clear();
  row_.labels.clear();
  row_.borders.clear();
  row_.row.clear();
  cut_ = 0;
}

void Packer::drop(Origin origin) {
  if (losses_.dropped++ == 0) losses_.first_dropped = origin;
}

}  // namespace hone::data
