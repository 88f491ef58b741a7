#pragma once

#include "hone/plan/resources.h"

// Whether a run has room, from its shapes alone.
namespace hone::plan {

// Why it has none, and what would make it fit.
std::optional<std::string> find_misfit(const config::Config& config, const model::Model& shapes,
                                       const Workload& workload, const Budget& budget);

// Refuses what can be found wrong without weights or data, before either is downloaded or read.
void check_fit(const config::Config& config, const model::Model& shapes, const Workload& workload,
               const Budget& budget);

// Under `data.max_length: auto` no row is cut, so the longest must fit.
void check_longest_row(const config::Config& config, const model::Model& shapes,
                       const Workload& workload, int64_t length, const Budget& budget);

// What to try once a GPU has run out of memory. `resources` is null if that was while loading.
std::string advice_on_memory(const config::Config& config, const Resources* resources,
                             int64_t longest_row);

}  // namespace hone::plan
