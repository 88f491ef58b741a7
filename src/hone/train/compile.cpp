#include "hone/train/compile.h"

#include <algorithm>

#include "hone/backends/devices.h"
#include "hone/data/batching.h"
#include "hone/model/sharding.h"
#include "hone/plan/planner.h"
#include "hone/train/gradients.h"
#include "hone/train/step.h"

namespace hone::train {
namespace {

// One full micro-batch. The others of a step are the same program.
Step step_of_rows(const config::Config& config, const ModelRunner& runner, int64_t length) {
  const int64_t rows =
      std::min(config.data.batch_size,
               runner.backend().lanes() * std::max<int64_t>(runner.lane_tokens / length, 1));
  const std::vector examples(rows, data::fully_scored(std::vector<int32_t>(length)));
  const auto loss = [](const ModelRunner& own, const ops::Batch& batch) {
    const auto [hidden, context] = own.forward(batch);
    const Tensor weights = batch.prediction_mask.to(at::kFloat);
    const Tensor total =
        ops::cross_entropy(context, hidden, own.decoder().head, batch.targets, weights).total;
    return Loss{total, {{"loss", total}}};
  };
  return {data::make_batches(examples, runner.micro_batch_tokens, Random(0)), loss};
}

}  // namespace

std::vector<backends::xla::CompiledProgram> compile_step(const config::Config& config,
                                                         int64_t length) {
  const ops::Backend& backend = backends::open(config, 0);
  return backends::compile_only([&] {
    model::Model model = plan::shapes_of(config);
    model::shard(model.decoder, parallel::Mesh::alone(), backend);
    const std::vector<model::Parameter> trained = model.decoder.trained_parameters();
    Optimizer optimizer(config.optimizer, trained, model.decoder.sharding.get());
    const ModelRunner runner =
        make_runner(config, backend, model,
                    {.precision = config.train.precision,
                     .micro_batch_tokens = config.train.micro_batch_tokens.value()});
    zero_gradients({config, {}, model, nullptr, trained, optimizer});
    ops::Readback readback(backend);
    const TakenStep taken(runner, step_of_rows(config, runner, length), readback);
    optimizer.step(runner.context, {.number = 2, .gradient_scale = 0.5});
    backend.flush();
  });
}

}  // namespace hone::train
