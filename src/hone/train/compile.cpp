#include "hone/train/compile.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "hone/backends/devices.h"
#include "hone/base/strings.h"
#include "hone/data/batching.h"
#include "hone/model/sharding.h"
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
                                                         const ops::Backend& xla,
                                                         model::Model shapes,
                                                         const plan::Resources& resources,
                                                         int64_t length) {
  return backends::compile_only([&](const std::function<void()>& begin) {
    model::Model model = std::move(shapes);
    model::shard(model.decoder, parallel::Mesh::alone(), xla);
    const std::vector<model::Parameter> trained = model.decoder.trained_parameters();
    Optimizer optimizer(config.optimizer, trained, model.decoder.sharding.get());
    const ModelRunner runner = make_runner(config, xla, model, resources);
    begin();
    zero_gradients({config, {}, model, nullptr, trained, optimizer, runner.context});
    ops::Readback readback(xla);
    const TakenStep taken(runner, {runner, step_of_rows(config, runner, length)}, readback);
    optimizer.step(runner.context, {.number = 2, .gradient_scale = 0.5});
    xla.flush();
  });
}

void check_compiled_fit(const config::Config& config, const ops::Backend& xla, model::Model shapes,
                        const plan::Resources& resources, int64_t length) {
  using backends::xla::CompiledProgram;
  CompiledProgram largest;
  try {
    largest = std::ranges::max(compile_step(config, xla, std::move(shapes), resources, length), {},
                               &CompiledProgram::peak_bytes);
  } catch (const backends::xla::OutOfMemory& error) {
    throw InputError("model: a step does not fit the devices. {}", error.what());
  }
  const int64_t peak = largest.peak_bytes + resources.memory.task;
  const int64_t limit = resources.memory_limit;
  if (peak <= limit) return;
  std::vector<std::string> ways;
  if (peak - largest.temporary_bytes < limit) {
    ways.emplace_back(resources.micro_batch_tokens > length ? "a lower train.micro_batch_tokens"
                                                            : "a lower data.max_length");
  }
  if (config.mesh.dp != 1) ways.emplace_back("mesh.fsdp in place of mesh.dp");
  if (config.model.source && !config.model.lora) ways.emplace_back("model.lora={}");
  ways.emplace_back("more devices in mesh.fsdp");
  throw InputError(
      "model: a step needs {} on each device, of which {} is temporary, but each has {}; try {}; "
      "or set train.memory_gib to try anyway",
      format_bytes(peak), format_bytes(largest.temporary_bytes), format_bytes(limit),
      fmt::join(ways, ", or "));
}

}  // namespace hone::train
