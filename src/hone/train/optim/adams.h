#pragma once

#include "hone/train/optim/rules.h"

// The rules that keep a mean of the gradient and a measure of its size.
namespace hone::train {

NamedTensors adam_state(const config::Optimizer& config, const Tensor& weight);
NamedTensors coded_adam_state(const config::Optimizer& config, const Tensor& weight);

void adamw(const Move& move);
// With its moments in 8 bits.
void coded_adamw(const Move& move);
void adam(const Move& move);
void adamax(const Move& move);
void lamb(const Move& move);
void nadam(const Move& move);
void radam(const Move& move);

}  // namespace hone::train
