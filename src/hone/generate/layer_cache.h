#pragma once

#include "hone/model/architecture.h"
#include "hone/ops/kv_cache.h"

namespace hone::generate {

// For the layers that make keys and values, by each one's own number.
std::unique_ptr<ops::KvCache> make_layer_cache(const ops::Context& context,
                                               const model::Architecture& architecture);

// Of one sequence of this length, with its recurrent state.
int64_t cache_bytes(const model::Architecture& architecture, int64_t length);

}  // namespace hone::generate
