#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "hone/train/metrics.h"

// TensorBoard's file format: `Event` protocol buffers, each framed as a TFRecord.
namespace hone::train::events {

// The records that a file starts with. They make a running TensorBoard forget what it has read
// of `first_step` and later.
std::string opening(int64_t first_step);

std::string scalars(int64_t step, const Metrics& metrics);

// The length of a file of ours up to its last whole scalars of `last_step` or before; 0 if it has
// none.
size_t length_through(std::string_view file, int64_t last_step);

}  // namespace hone::train::events
