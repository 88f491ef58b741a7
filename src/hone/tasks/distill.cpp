#include "hone/tasks/distill.h"

#include "hone/formats/initial.h"
#include "hone/formats/load.h"
#include "hone/model/quantization.h"
#include "hone/model/sharding.h"
#include "hone/ops/losses.h"
#include "hone/tasks/same_tokens.h"

namespace hone::tasks {

namespace {

model::Decoder load_teacher(const config::Distill& keys, formats::Content content) {
  model::Decoder teacher = formats::teacher_of(keys, content);
  if (keys.quantize && !teacher.quantization.requested) quantize_layers(teacher, *keys.quantize);
  return teacher;
}

}  // namespace

Distill::Distill(const train::TaskSetup& setup) : NextToken(setup) {
  if (setup.evaluation_only) return;
  const config::Distill& keys = config().distill.value();
  const model::Decoder shapes = load_teacher(keys, formats::Content::kShapes);
  check_same_tokens(setup, "distill.teacher", keys.teacher, shapes.architecture(),
                    /*may_have_tokenizer=*/!keys.architecture);
  if (longest_training_row() > shapes.architecture().max_positions) {
    throw InputError("distill.teacher: {} has only {} positions; set data.max_length to that",
                     keys.teacher, shapes.architecture().max_positions);
  }
  model::check_mesh(shapes.architecture(), setup.mesh.shape(), "the teacher");
  teacher_ = load_teacher(keys, setup.content());
  setup.place(*teacher_);
}

int64_t Distill::teacher_memory(const config::Distill& keys) {
  int64_t bytes = 0;
  for (const Tensor& weight : base_storage(load_teacher(keys, formats::Content::kShapes)))
    bytes += weight.nbytes();
  return bytes;
}

NextToken::TokenLosses Distill::loss_of(const train::ModelRunner& runner, const ops::Batch& batch,
                                        const Tensor& weights) {
  const config::Distill& keys = *config().distill;
  const ops::Teacher teacher{runner.infer(*teacher_, batch).hidden, teacher_->head,
                             keys.temperature, keys.divergence == "reverse"};
  const auto [hidden, context] = runner.forward(batch);
  // The square keeps the gradient's size as the temperature changes (Hinton et al., 2015).
  const double share = keys.alpha * keys.temperature * keys.temperature;
  const ops::Divergence kl =
      ops::divergence(context, hidden, runner.decoder().head, teacher, weights);
  if (keys.alpha == 1)
    return {kl.total.mul(share), {{"loss", kl.by_row.mul(share)}, {"kl", kl.by_row}}};

  const ops::CrossEntropy hard =
      ops::cross_entropy(context, hidden, runner.decoder().head, batch.targets, weights);
  return {kl.total.mul(share).add(hard.total, 1 - keys.alpha),
          {{"loss", kl.by_row.mul(share).add(hard.losses, 1 - keys.alpha)},
           {"kl", kl.by_row},
           {"cross_entropy", hard.losses}}};
}

}  // namespace hone::tasks
