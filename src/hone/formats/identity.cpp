#include "hone/formats/identity.h"

#include <algorithm>
#include <set>

#include "hone/base/hash.h"
#include "hone/hub/hub.h"
#include "hone/hub/runs.h"
#include "hone/hub/source.h"
#include "hone/hub/stores/store.h"

namespace hone::formats {
namespace {

std::set<fs::path> entries_of(const fs::path& folder) {
  std::error_code absent;
  return {fs::directory_iterator(folder, absent), fs::directory_iterator()};
}

// The model that a run stands for.
fs::path newest_model_of(const hub::RunLayout& run) {
  const std::vector<int64_t> steps = run.saved_steps();
  const bool is_finished = fs::is_directory(run.final_model());
  return is_finished || steps.empty() ? run.final_model() : run.checkpoint(steps.back());
}

std::string checksum_of_files(const fs::path& folder) {
  const bool is_checkpoint = hub::is_checkpoint(folder);
  Hasher hasher;
  for (const fs::path& file : entries_of(folder)) {
    const std::string name = file.filename().string();
    const bool holds_weights =
        name.ends_with(".safetensors") && (!is_checkpoint || name.starts_with("model."));
    if (holds_weights || name == "config.json") hasher.add(hash_content(MappedFile(file)));
  }
  return hasher.hex();
}

// A run that is trained longer keeps its earlier final/ as final-step-N/.
void add_with_earlier_ends(const fs::path& place, std::vector<fs::path>& places) {
  const auto add = [&](const fs::path& folder) {
    std::error_code ignored;
    const fs::path real = fs::canonical(folder, ignored);
    if (fs::is_directory(real, ignored) && std::ranges::count(places, real) == 0)
      places.push_back(real);
  };
  std::error_code ignored;
  const fs::path real = fs::weakly_canonical(fs::absolute(place), ignored);
  const bool is_run = fs::is_directory(real, ignored) && hub::is_run(real);
  const fs::path model = is_run ? hub::RunLayout{real}.final_model() : real;
  add(model);
  if (model.filename() != "final") return;
  for (const fs::path& entry : entries_of(model.parent_path())) {
    if (entry.filename().string().starts_with("final-step-")) add(entry);
  }
  if (!is_run) return;
  for (const fs::path& checkpoint : entries_of(hub::RunLayout{real}.checkpoints())) add(checkpoint);
}

}  // namespace

Identity identify(const std::string& source) {
  const fs::path folder = hub::fetch(source, hub::Need::kWeights);
  return {checksum_of_files(hub::is_run(folder) ? newest_model_of({folder}) : folder),
          fs::is_directory(source) ? "" : hub::commit_of(folder).value_or("")};
}

std::optional<std::string> find_again(const std::string& source, const Identity& identity) {
  if (hub::is_store_address(source))
    return identify(source).checksum == identity.checksum ? std::optional(source) : std::nullopt;
  if (!identity.commit.empty() && !fs::is_directory(source))
    return source.substr(0, source.find('@')) + "@" + identity.commit;
  for (const fs::path& place : likely_places(source)) {
    if (checksum_of_files(place) == identity.checksum) return place.string();
  }
  return std::nullopt;
}

std::vector<fs::path> likely_places(const fs::path& path, const fs::path& near) {
  std::vector<fs::path> places;
  add_with_earlier_ends(path, places);
  // In a project that has moved, the path has kept its end. The longest is the likeliest.
  const std::vector<fs::path> parts(path.begin(), path.end());
  for (size_t first = 1; first < parts.size(); ++first) {
    fs::path end;
    for (size_t i = first; i < parts.size(); ++i) end /= parts[i];
    for (fs::path above = near; above.has_relative_path(); above = above.parent_path())
      add_with_earlier_ends(above.parent_path() / end, places);
  }
  return places;
}

}  // namespace hone::formats
