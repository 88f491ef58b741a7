#pragma once

#include "hone/backends/cpu/kernels/attention.h"
#include "hone/backends/cpu/kernels/shared_rows.h"

namespace hone::kernels::cpu {

// Attention's inputs in bf16.
//
// Taking one vector off all the keys that a query sees changes none of its weights. In Pythia some
// features of all keys are near a large number, and rounding them as they are would lose what tells
// the keys apart. So with `shifts_keys`, each key loses the large features of its sequence's first.
QueryKeyValue<RoundedRows> round_inputs(const QueryKeyValue<Rows>& inputs,
                                        std::span<const data::Segment> segments, bool shifts_keys);

}  // namespace hone::kernels::cpu
