#pragma once

#include <span>
#include <vector>

#include "hone/model/decoder.h"
#include "hone/text/tokenizer.h"

namespace hone::tasks {

// Some base models never trained their chat tokens. With the embedding frozen they never will, and
// the model cannot tell one from another.
class BlankRowWatch {
 public:
  explicit BlankRowWatch(const text::Tokenizer* tokenizer) : tokenizer_(tokenizer) {}

  // Warns once for each token whose row is frozen and all zeros. Call it after a forward pass,
  // while the embedding is gathered.
  void look_at(const model::Decoder& decoder, std::span<const int32_t> tokens);

 private:
  const text::Tokenizer* tokenizer_;
  std::vector<bool> seen_;
};

}  // namespace hone::tasks
