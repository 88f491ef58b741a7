#pragma once

#include <functional>
#include <memory>

#include "hone/data/batch.h"
#include "hone/ops/attention.h"

namespace hone::ops {

// A batch on the device, where it goes once. A loss that reaches its examples only through the
// functions here is the same however the batch is padded.
struct Batch {
  Batch(const Backend& backend, data::Batch on_host);

  data::Batch host;

  Tensor tokens;      // [tokens] of int64
  Tensor positions;   // [tokens] of int64
  Tensor noise;       // [tokens] of int64, or undefined if the host's batch has none
  Tensor token_mask;  // [tokens] of bool, false at padding; undefined without any
  std::shared_ptr<const Segments> segments;

  Tensor scored;           // [predictions] of int64, or undefined if they are all tokens in order
  Tensor targets;          // [predictions] of int64
  Tensor rows;             // [predictions] of int64: the example that each belongs to
  Tensor prediction_mask;  // [predictions] of bool, like token_mask

  // [tokens, ...] to [predictions, ...].
  Tensor at_predictions(const Tensor& by_token) const;
  // [examples] to [predictions]. Padding gets 0.
  Tensor by_prediction(const Tensor& by_example) const;
  // [predictions] to [examples] of fp64, whose bits do not depend on the number of threads.
  Tensor sum_by_example(const Tensor& values, int64_t examples) const;
  // [predictions] of fp64, from the host's value for each example's predictions. Padding gets 0.
  Tensor upload_by_prediction(
      const std::function<double(int32_t example, int64_t prediction)>& value) const;

 private:
  const Backend* backend_;
};

}  // namespace hone::ops
