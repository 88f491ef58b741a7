#pragma once

#include <cstdint>
#include <functional>
#include <span>

// The kernels share libtorch's OpenMP pool: a second pool would fight it for the cores.
namespace hone::kernels::cpu {

int thread_count();
void set_thread_count(int count);

// Runs task(0) ... task(count - 1). Each thread starts on its own run of them, so that successive
// kernels find their rows in the same core's cache, and then helps the others.
void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task);

// The same for chains of tasks, each of which ends before one of `ends`. A chain's tasks are
// started in order, so one may wait for those before it.
void parallel_chains(std::span<const int64_t> ends, const std::function<void(int64_t)>& task);

// Runs range(begin, end) over even parts of [0, count), on as many threads as `count` items of
// `item_size` values each can keep busy.
void parallel_ranges(int64_t count, int64_t item_size,
                     const std::function<void(int64_t, int64_t)>& range);

}  // namespace hone::kernels::cpu
