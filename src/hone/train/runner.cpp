#include "hone/train/runner.h"

#include "hone/backends/runtime.h"
#include "hone/model/packing.h"
#include "hone/model/sharding.h"
#include "hone/ops/host_tensors.h"

namespace hone::train {
namespace {

// The other tasks compare passes with each other, or with a sampler that has no dropout.
model::Dropout dropout_of(const config::Config& config, const model::Architecture& architecture) {
  if (const auto& rate = config.model.dropout) return {.embedding = *rate, .residual = *rate};
  return config.learns_tokens() ? architecture.dropout : model::Dropout{};
}

double balance_weight_of(const config::Config& config, const model::Architecture& architecture) {
  constexpr double kUsualWeight = 0.001;  // transformers' default.
  if (architecture.experts == 0 || !config.learns_tokens()) return 0;
  if (config.train.balance_loss) return *config.train.balance_loss;
  const double stated = architecture.balance_weight;
  if (config.task == "pretrain") return stated > 0 ? stated : kUsualWeight;
  return architecture.balances_by_default ? stated : 0;
}

}  // namespace

Tensor ModelRunner::upload(std::span<const double> values) const {
  return backend().upload(ops::double_tensor(values));
}

Outputs ModelRunner::forward(const ops::Batch& batch) const {
  if (!is_training) return infer(decoder(), batch);
  Outputs outputs{.context = context};
  outputs.context.noise = batch.noise;
  outputs.hidden = decoder().forward(outputs.context, batch, options);
  if (batch.noise.defined()) outputs.context.noise = batch.at_predictions(batch.noise);
  return outputs;
}

Outputs ModelRunner::infer(const model::Decoder& decoder, const ops::Batch& batch) const {
  const at::NoGradGuard no_graph;
  return {decoder.forward(context, batch), context};
}

Tensor ModelRunner::infer_log_probabilities(const model::Decoder& decoder, const ops::Batch& batch,
                                            double temperature) const {
  const at::NoGradGuard no_graph;
  return ops::log_probabilities(context, infer(decoder, batch).hidden, decoder.head, batch.targets,
                                temperature);
}

ModelRunner make_runner(const config::Config& config, const ops::Backend& backend,
                        model::Model& model, const plan::Resources& resources) {
  ops::Context context{.precision = plan::kernel_precision(resources), .backend = &backend};
  if (resources.precision == config::Precision::kInt8) context.integers = {8, 8};
  // XLA has one scale for a row, which would round most of the logits' gradient to zero.
  if (resources.is_compiled) context.integers.head_bits = 0;
  model::Decoder& decoder = model.decoder;
  backends::reserve_memory(resources.memory.packed_weights);
  model::pack_weights(decoder, context, /*for_backward=*/true, [&](const ops::Weight& weight) {
    return resources.packs_weights() && !weight.values.requires_grad();
  });
  return {model,
          decoder.sharding ? decoder.sharding->mesh() : parallel::Mesh::alone(),
          context,
          {.dropout = dropout_of(config, decoder.architecture()),
           .recomputed_layers = resources.recomputed_layers},
          backend.lanes() > 0 ? 1 : resources.micro_batch_tokens,
          backend.lanes() > 0 ? resources.micro_batch_tokens : 0,
          balance_weight_of(config, decoder.architecture()),
          resources.packs_weights() && context.integers.layer_bits > 0 ? &decoder : nullptr};
}

}  // namespace hone::train
