#pragma once

#include <functional>
#include <stop_token>

#include "hone/data/settings.h"
#include "hone/data/store.h"
#include "hone/hub/hub.h"

// The files of streams, in the cache's `streams`. A download stays until it is tokenised.
namespace hone::data {

// The path is good until `read` returns.
void read_shard(const hub::DataFile& shard, const std::function<void(const fs::path&)>& read);

Stored shard_rows(const hub::DataFile& shard, const Settings& settings, int threads,
                  const std::stop_token& stop);

// Keeps the `in_use` entries that were used last, and of the others at most so many bytes.
void trim_shard_cache(int64_t in_use, int64_t bytes);

}  // namespace hone::data
