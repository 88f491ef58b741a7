#pragma once

#include <span>
#include <stop_token>

#include "hone/base/files.h"
#include "hone/base/random.h"
#include "hone/data/settings.h"
#include "hone/data/store.h"

namespace hone::data {

// Raise it with any change to the store's files, or to the tokens that some input gives.
inline constexpr int kCacheVersion = 6;

// One side of the documents of some files, of which a share is held out. A lone document is kept.
struct Share {
  double held_fraction = 0;
  Random random{0};
  bool is_held = false;
};

// A stop ends it with an Error.
void write_rows(StoreWriter& writer, std::span<const fs::path> files, const Settings& settings,
                int threads, const Share& share = {}, const std::stop_token& stop = {});

// What `write` makes of these files, which is called only if the cache lacks it. `recipe` tells it
// from all else that can be made of them.
Stored cached(std::span<const fs::path> files, const std::string& recipe,
              const std::function<void(StoreWriter&)>& write);

// The rows of these files together, from the cache, which tokenises them first if it lacks them.
Stored cached_rows(std::span<const fs::path> files, const Settings& settings, int threads,
                   const Share& share = {});

}  // namespace hone::data
