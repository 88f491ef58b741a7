#pragma once

#include "hone/text/word_model.h"

namespace hone::text {

// Cuts a word into the tokens whose scores have the highest sum.
class Unigram final : public WordModel {
 public:
  // `scores` are by id.
  Unigram(Vocabulary tokens, std::vector<double> scores, Fallback fallback);

 private:
  void encode_afresh(std::string_view word, std::vector<Piece>& pieces) const override;

  std::vector<double> scores_;
  double unknown_score_ = 0;
  size_t longest_ = 4;  // Bytes of a token or a character.
};

}  // namespace hone::text
