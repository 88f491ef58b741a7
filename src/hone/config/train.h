#pragma once

#include "hone/config/fields.h"

namespace hone::config {

enum class Precision { kAuto, kFp32, kBf16, kFp16, kInt8 };
inline Names names_of(Precision /*tag*/) { return {"auto", "fp32", "bf16", "fp16", "int8"}; }

enum class LossReduction { kTokenMean, kSequenceMean, kRowSum };
inline Names names_of(LossReduction /*tag*/) { return {"token_mean", "sequence_mean", "row_sum"}; }

enum class Remat { kAuto, kNone, kFull };
inline Names names_of(Remat /*tag*/) { return {"auto", "none", "full"}; }

enum class Kernels { kFused, kReference };
inline Names names_of(Kernels /*tag*/) { return {"fused", "reference"}; }

struct Train {
  // At most one of the two is set; neither means one epoch.
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  int64_t eval_every = 0;
  Auto<int64_t> log_every;
  Precision precision = Precision::kAuto;
  Auto<double> loss_scale;
  LossReduction loss_reduction = LossReduction::kTokenMean;
  Auto<int64_t> micro_batch_tokens;
  Remat remat = Remat::kAuto;
  Auto<double> memory_gib;
  Auto<int64_t> threads;
  Kernels kernels = Kernels::kFused;
  std::optional<double> max_epochs;
  double loss_weight = 1;
  Auto<double> balance_loss;

  void describe(Fields& field) {
    field("steps", steps, "Optimizer steps to take; with neither this nor `epochs`, one epoch.")
        .at_least(1)
        .free_on_resume()
        .known_as({"max_steps", "num_steps"});
    field("epochs", epochs, "Passes over the data, in place of `steps`.")
        .above(0)
        .at_most(1e9)
        .free_on_resume()
        .known_as({"num_epochs", "num_train_epochs"});
    field("max_epochs", max_epochs, "End before `steps` once the data has been seen this often.")
        .above(0)
        .at_most(1e9)
        .free_on_resume();
    field("eval_every", eval_every, "Steps between evaluations; 0 evaluates only at the end.")
        .at_least(0)
        .free_on_resume()
        .known_as({"eval_steps"});
    field("log_every", log_every, "Steps between progress lines.")
        .at_least(1)
        .free_on_resume()
        .known_as({"logging_steps"});
    field("precision", precision, "Of the matrix products; `auto` is bf16 where the device has it.")
        .known_as({"dtype", "bf16", "fp16"});
    field("loss_scale", loss_scale, "A fixed factor on the loss; `auto` adapts one under fp16.")
        .above(0);
    field("loss_reduction", loss_reduction, "How the tokens' losses become the step's loss.");
    field("loss_weight", loss_weight, "A factor on the loss of sft, pretrain and distill.")
        .above(0);
    field("balance_loss", balance_loss,
          "The weight of the loss that evens out the experts' loads; `auto` is on in pre-training, "
          "and else as the model's config has it.")
        .at_least(0)
        .known_as({"router_aux_loss_coef"});
    field("micro_batch_tokens", micro_batch_tokens, "The most tokens in one forward pass.")
        .at_least(1)
        .free_on_resume();
    field("remat", remat, "Recompute activations in the backward pass, to save memory.")
        .free_on_resume()
        .known_as({"gradient_checkpointing"});
    field("memory_gib", memory_gib,
          "The memory to plan for; `auto` is all that the process may use.")
        .above(0)
        .at_most(1 << 20)
        .free_on_resume();
    field("threads", threads, "`auto` is the physical cores that the process may use.")
        .at_least(1)
        .at_most(4096)
        .free_on_resume();
    field("kernels", kernels, "`reference` runs plain ATen in place of the fused kernels.")
        .free_on_resume();
  }

  void check(const Written& written) {
    if (!steps || !epochs) return;
    const int lead = written.strength("steps") - written.strength("epochs");
    if (lead == 0) written.refuse("epochs", "train.steps is set too; keep one of them");
    lead > 0 ? epochs.reset() : steps.reset();
  }
};

}  // namespace hone::config
