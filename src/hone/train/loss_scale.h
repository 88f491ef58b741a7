#pragma once

#include <cstdint>

#include "hone/config/train.h"

namespace hone::train {

// The factor on the loss that keeps fp16 gradients from underflowing. A dynamic one moves as
// torch.amp.GradScaler's does.
struct LossScale {
  enum class Kind { kNone, kStatic, kDynamic };

  static constexpr double kFirstDynamicFactor = 65536;
  static constexpr int64_t kGrowthInterval = 2000;
  // Past this many in a row, the scale is not what makes the gradients overflow.
  static constexpr int64_t kMostSkips = 30;

  Kind kind = Kind::kNone;
  double factor = 1;
  int64_t streak = 0;  // Steps since the factor changed, or if negative, skipped steps in a row.

  static LossScale from(const config::Train& train) {
    if (train.loss_scale) return {Kind::kStatic, *train.loss_scale};
    if (train.precision != config::Precision::kFp16) return {};
    return {Kind::kDynamic, kFirstDynamicFactor};
  }

  bool can_skip() const { return kind != Kind::kNone && streak > -kMostSkips; }

  void record_overflow() {
    streak = streak < 0 ? streak - 1 : -1;
    if (kind == Kind::kDynamic) factor /= 2;
  }

  void record_success() {
    streak = streak > 0 ? streak + 1 : 1;
    if (streak < kGrowthInterval) return;
    streak = 0;
    if (kind == Kind::kDynamic) factor *= 2;
  }
};

}  // namespace hone::train
