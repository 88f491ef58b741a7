#pragma once

#include <map>

#include "hone/model/decoder.h"

// What training a decoder takes, from its shapes and from which parameters are trained.
namespace hone::model {

struct ParameterCounts {
  int64_t total = 0;  // With the adapters; a tied head counts once.
  int64_t trained = 0;
};

ParameterCounts count_parameters(const Decoder& decoder);
// The same in bytes, for the tensors that belong to one routed expert each.
ParameterCounts expert_bytes(const Decoder& decoder);

// Model FLOPs of a forward and a backward pass: 6 for each trained weight of a product, 4 for each
// frozen one, and causal attention. An expert counts only for its tokens, and recomputation not at
// all.
struct Flops {
  double per_token = 0;
  double per_prediction = 0;
  double per_token_and_position = 0;          // If no layer had a window.
  std::map<int64_t, double> share_by_window;  // Of the layers.

  explicit Flops(const Decoder& decoder);

  double of(const data::Batch& batch) const;
  double per_token_in_rows_of(int64_t length) const {
    return per_token + per_prediction + attention_per_token(length);
  }
  double attention_per_token(int64_t length) const;
};

}  // namespace hone::model
