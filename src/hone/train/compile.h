#pragma once

#include "hone/backends/xla/module.h"
#include "hone/config/config.h"

namespace hone::train {

// Compiles one step of next-token training on rows of `length` for XLA, without weights or data.
// The config's mesh, precision and micro-batches must be settled.
std::vector<backends::xla::CompiledProgram> compile_step(const config::Config& config,
                                                         int64_t length);

}  // namespace hone::train
