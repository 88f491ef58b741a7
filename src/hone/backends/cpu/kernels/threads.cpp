#include "hone/backends/cpu/kernels/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <vector>

namespace hone::kernels::cpu {
namespace {

// One thread's run of tasks, on a cache line of its own.
struct alignas(64) Share {
  std::atomic<int64_t> next;
  int64_t end = 0;
};

}  // namespace

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void set_thread_count(int count) { omp_set_num_threads(count); }

void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  const int64_t runs = std::min<int64_t>(thread_count(), count);
  std::vector<int64_t> ends(runs);
  for (int64_t i = 0; i < runs; ++i) ends[i] = count * (i + 1) / runs;
  parallel_chains(ends, task);
}

void parallel_chains(std::span<const int64_t> ends, const std::function<void(int64_t)>& task) {
  const int64_t count = ends.empty() ? 0 : ends.back();
  if (count <= 1 || thread_count() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  const int64_t chains = std::ssize(ends);
  std::vector<Share> shares(chains);
  for (int64_t i = 0; i < chains; ++i) {
    shares[i].next.store(i > 0 ? ends[i - 1] : 0, std::memory_order_relaxed);
    shares[i].end = ends[i];
  }
  std::atomic_flag failed;
  std::exception_ptr failure;
#pragma omp parallel
  try {
    const int64_t first = omp_get_thread_num() * chains / omp_get_num_threads();
    for (int64_t turn = 0; turn < chains; ++turn) {
      Share& share = shares[(first + turn) % chains];
      // Looking first leaves a finished chain's cache line shared.
      if (share.next.load(std::memory_order_relaxed) >= share.end) continue;
      for (int64_t i = share.next++; i < share.end; i = share.next++) task(i);
    }
  } catch (...) {
    if (!failed.test_and_set()) failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

void parallel_ranges(int64_t count, int64_t item_size,
                     const std::function<void(int64_t, int64_t)>& range) {
  // Waking a thread costs about as much as streaming this many values.
  constexpr int64_t kSmallestPart = 8192;
  const int64_t parts =
      std::min({count, int64_t{thread_count()}, count * item_size / kSmallestPart + 1});
  parallel_tasks(parts, [&](int64_t i) { range(count * i / parts, count * (i + 1) / parts); });
}

}  // namespace hone::kernels::cpu
