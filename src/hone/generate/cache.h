#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "hone/ops/paged.h"

namespace hone::generate {

// The pages with one sequence's keys and values. A copy shares them, and a page is freed with the
// last sequence that has it.
class CachedSequence {
 public:
  using NewPage = std::function<std::shared_ptr<float>()>;

  // With pages in this process's own memory.
  explicit CachedSequence(const ops::PageLayout& layout);
  explicit CachedSequence(NewPage new_page) : new_page_(std::move(new_page)) {}

  int64_t length() const { return length_; }
  // Makes room for more tokens. It ends the validity of every History.
  void grow(int64_t tokens);
  // Further tokens go into a new page. Call it before making copies that grow.
  void seal() { is_sealed_ = true; }
  void shorten(int64_t length);
  ops::History up_to(int64_t length) const { return {parts_, length}; }

 private:
  NewPage new_page_;
  std::vector<std::shared_ptr<float>> pages_;
  std::vector<ops::PagePart> parts_;
  int64_t length_ = 0;
  bool is_sealed_ = true;
};

}  // namespace hone::generate
