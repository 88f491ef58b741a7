#pragma once

#include <cstdint>
#include <functional>

#include "hone/data/document.h"
#include "hone/data/settings.h"

namespace hone::data {

// What did not fit into rows.
struct Losses {
  int64_t dropped = 0;
  int64_t longest_cut = 0;  // The tokens of the longest document that was cut, before the cut.
  int64_t split = 0;        // Further rows that data.split_chats made.
  Origin first_dropped;
  Origin first_cut;
};

// Makes rows of at most max_length tokens. A document that flows runs on into the next row; any
// other stays in one row, and is cut, dropped or refused if it is longer than a row may be.
class Packer {
 public:
  // Takes a row, and how many of its documents were cut.
  using Sink = std::function<void(const Example& row, int32_t cut)>;

  Packer(const Settings& settings, Sink sink);

  void add(Document document);
  Losses finish();

 private:
  void add_flowing(const Document& document);
  void add_whole(Document document);
  void add_pair(const Document& document);
  void check_length(int64_t length, int64_t limit) const;
  void note_cut(Origin origin, int64_t length);
  void start_document(const Example& document);
  void end_row();
  void drop(Origin origin);

  const Settings& settings_;
  Sink sink_;
  Example row_;
  int32_t cut_ = 0;
  int32_t token_before_row_ = 0;
  Origin origin_;
  Losses losses_;
};

}  // namespace hone::data
