#include "hone/parallel/agreement.h"

namespace hone::parallel {
namespace {

void compare_terms(const Json& leaders, const Json& own, int rank, const std::string& key) {
  if (leaders == own) return;
  if (!leaders.is_object() || !own.is_object()) {
    throw InputError(
        "{}: rank {} has {:.200}, but rank 0 has {:.200}; give every host the same hone, config, "
        "model and data",
        key, rank, dump_json(own), dump_json(leaders));
  }
  for (const Json* side : {&leaders, &own}) {
    for (const auto& [name, value] : side->items()) {
      compare_terms(leaders.value(name, Json()), own.value(name, Json()), rank,
                    key.empty() ? name : fmt::format("{}.{}", key, name));
    }
  }
}

}  // namespace

void require_same(const Json& leaders, const Json& own, int rank) {
  compare_terms(leaders, own, rank, "");
}

void agree_on(const Mesh& mesh, const Json& terms) {
  const std::vector<Json> all = mesh.all_gather_object(terms);
  for (int rank = 1; rank < mesh.size(); ++rank) require_same(all[0], all[rank], rank);
}

}  // namespace hone::parallel
