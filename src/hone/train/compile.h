#pragma once

#include "hone/backends/xla/module.h"
#include "hone/config/config.h"
#include "hone/model/model.h"
#include "hone/plan/resources.h"

namespace hone::train {

// Compiles one step of next-token training on rows of `length` for XLA, without weights or data.
// Its programs zero the gradients, take a micro-batch, and update the weights.
std::vector<backends::xla::CompiledProgram> compile_step(const config::Config& config,
                                                         const ops::Backend& xla,
                                                         model::Model shapes,
                                                         const plan::Resources& resources,
                                                         int64_t length);

// Refuses a run if that step, beside the task's own memory, needs more than each device has.
void check_compiled_fit(const config::Config& config, const ops::Backend& xla, model::Model shapes,
                        const plan::Resources& resources, int64_t length);

}  // namespace hone::train
