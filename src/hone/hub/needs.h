#pragma once

#include <functional>
#include <vector>

#include "hone/hub/hub.h"
#include "hone/hub/listings.h"

// Which files meet a Need.
namespace hone::hub {

struct Gaps {
  std::vector<std::string> lacking;  // The need cannot be met without these.
  std::vector<std::string> unsure;   // The model may have these; only the hub can tell.
};

Gaps gaps_in_cache(const ModelCache& cache, const std::string& commit, Need need);

// Where a model's files come from.
struct Supply {
  std::string label;  // For messages.
  const FileNames& files;
  std::function<fs::path(const std::string& file)> fetch;
  std::function<void(const std::string& file)> on_absent = [](const std::string& /*file*/) {};
};

void fetch_needed(const Supply& supply, Need need);

}  // namespace hone::hub
