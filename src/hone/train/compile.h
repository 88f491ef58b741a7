#pragma once

#include "hone/backends/xla/module.h"
#include "hone/config/config.h"
#include "hone/model/model.h"

namespace hone::train {

// Compiles one step of next-token training on rows of `length` for XLA, without weights or data.
// The config's precision and micro-batches must be settled.
std::vector<backends::xla::CompiledProgram> compile_step(const config::Config& config,
                                                         model::Model shapes, int64_t length);

// Refuses a run if that step needs more than the `limit` of bytes that each device has.
void check_compiled_fit(const config::Config& config, model::Model shapes, int64_t length,
                        int64_t limit);

}  // namespace hone::train
