#pragma once

#include "hone/parallel/supervisor.h"

namespace hone::parallel {

// The life of a forked process: it joins the mesh, works, and leaves its ending in the pulse.
[[noreturn]] void live_as_worker(const Job& job, int rank, Pulse& pulse);

}  // namespace hone::parallel
