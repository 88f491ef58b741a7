#pragma once

#include <vector>

#include "hone/hub/hub.h"
#include "hone/hub/remote.h"

// Which files meet a Need.
namespace hone::hub {

struct Gaps {
  std::vector<std::string> lacking;  // The need cannot be met without these.
  std::vector<std::string> unsure;   // The model may have these; only the hub can tell.
};

Gaps gaps_in_cache(const ModelCache& cache, const std::string& commit, Need need);

void fill_cache(const ModelCache& cache, Remote& remote, const ModelId& id, const Listing& listing,
                Need need);

}  // namespace hone::hub
