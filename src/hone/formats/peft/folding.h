#pragma once

#include "hone/formats/peft/peft.h"

// The arithmetic for those parts of an adapter that become part of the base when it is loaded.
namespace hone::formats::peft {

// What an adapter's file holds for one module, in fp32.
struct LowRank {
  Tensor a;          // [rank, in]
  Tensor b;          // [out, rank]
  Tensor magnitude;  // [out], under DoRA.
  Tensor bias;       // [out], under lora_bias, and already scaled.
  double scale = 1;
};

// An fp32 weight, [out, in], that does what `weight` does with the adapter.
Tensor folded(const Tensor& weight, const LowRank& low_rank);

// PiSSA and OLoRA trained on `weight` less a product of the same rank. The result does the same on
// the whole weight, at twice the rank.
LowRank with_subtraction(LowRank low_rank, const Tensor& weight, Subtracted kind);

}  // namespace hone::formats::peft
