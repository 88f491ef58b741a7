#pragma once

#include "hone/parallel/mesh.h"

namespace hone::parallel {

// An InputError that names the first key in which a process's terms differ from the leader's.
void require_same(const Json& leaders, const Json& own, int rank);
// A collective, at which all check theirs.
void agree_on(const Mesh& mesh, const Json& terms);

}  // namespace hone::parallel
