#pragma once

#include <span>
#include <vector>

#include "hone/text/tokenizer.h"
#include "hone/train/step.h"

namespace hone::tasks {

// Some base models never trained their chat tokens. With the embedding frozen they never will, and
// the model cannot tell one from another.
class BlankRowWatch {
 public:
  explicit BlankRowWatch(const text::Tokenizer* tokenizer) : tokenizer_(tokenizer) {}

  // [tokens] of bool: whether each one's row is frozen and all zeros. Nothing if the embedding is
  // trained. Call it after a forward pass, while the embedding is gathered.
  static Tensors probe(const train::ModelRunner& runner, const ops::Batch& batch);
  // Warns once for each such token, from what the step kept of probe().
  void warn(const model::Decoder& decoder, const train::StepResults& results);

 private:
  const text::Tokenizer* tokenizer_;
  std::set<int32_t> named_;
};

}  // namespace hone::tasks
