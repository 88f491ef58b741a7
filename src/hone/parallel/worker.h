#pragma once

#include "hone/parallel/supervisor.h"

namespace hone::parallel {

// The life of a forked process: it joins the mesh, works, and leaves its ending in the heartbeat.
[[noreturn]] void live_as_worker(const Job& job, int rank, Heartbeat& heartbeat);

}  // namespace hone::parallel
