#pragma once

#include <string>

#include "hone/ops/tensor.h"

namespace hone::model {

enum class Role {
  kEmbedding,  // Token or position table; also the head when the two are tied.
  kHead,
  kLinear,   // A layer's matrix.
  kAdapter,  // A LoRA matrix.
  kNorm,     // A norm's weight.
  kBias,
  kMagnitude,  // DoRA's lengths.
  kTokenRows,  // Rows that are trained in place of a frozen table's.
  kRouter,     // Chooses among experts. It is neither quantised nor in `all-linear`.
  kFilter,     // A convolution's weight.
  kBuffer,     // Saved with the model, and never trained.
};

// Whether only LoRA has it. Decoder::is_adaptation() also knows of copied modules.
inline bool is_adaptation(Role role) {
  return role == Role::kAdapter || role == Role::kMagnitude || role == Role::kTokenRows;
}

// Named and shaped as in transformers and peft: `model.layers.0.self_attn.q_proj.weight`,
// `...q_proj.lora_A.weight`. One that requires a gradient is contiguous fp32.
struct Parameter {
  std::string name;
  Tensor value;
  Role role = Role::kLinear;
};

// Shell-style patterns (`*`, `?`, `[...]`) that match a whole name or any run of its dotted parts:
// `q_proj`, `layers.0`, `*.bias`.
bool matches(const std::string& pattern, const std::string& name);

}  // namespace hone::model
