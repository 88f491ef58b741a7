#pragma once

#include "hone/config/config.h"
#include "hone/model/model.h"
#include "hone/ops/backend.h"
#include "hone/parallel/mesh.h"
#include "hone/plan/resources.h"

namespace hone::train {

// A decoder's output at a batch's predictions, and the context in which to apply its head.
struct Outputs {
  Tensor hidden;  // [predictions, hidden]
  ops::Context context;
};

// How a task runs the model.
struct ModelRunner {
  const model::Model& model;
  const parallel::Mesh& mesh;
  ops::Context context;
  model::ForwardOptions options;
  int64_t micro_batch_tokens = 0;  // What a task is to batch its rows by.
  // Unless 0, the back end wants fixed shapes. The task's batches are then as small as they can be,
  // and the trainer packs them into lanes of about this size.
  int64_t lane_tokens = 0;
  double balance_weight = 0;          // Of the experts' balance loss, which joins any task's own.
  model::Decoder* to_pack = nullptr;  // The model's, if its trained weights are coded once a step.
  bool is_training = true;

  const model::Decoder& decoder() const { return model.decoder; }
  const ops::Backend& backend() const { return *context.backend; }
  // [values] of fp64, on the device.
  Tensor upload(std::span<const double> values) const;

  // In training, with dropout and a graph.
  Outputs forward(const ops::Batch& batch) const;
  // Of any decoder, such as a teacher, without either. The caller turns gradients off for the head.
  Outputs infer(const model::Decoder& decoder, const ops::Batch& batch) const;
  // [predictions], likewise.
  Tensor infer_log_probabilities(const model::Decoder& decoder, const ops::Batch& batch,
                                 double temperature = 1) const;

  ModelRunner for_evaluation() const {
    return {model, mesh, context, {}, micro_batch_tokens, lane_tokens, 0, to_pack, false};
  }
};

// Packs the frozen weights, if the plan has room for them.
ModelRunner make_runner(const config::Config& config, const ops::Backend& backend,
                        model::Model& model, const plan::Resources& resources);

}  // namespace hone::train
