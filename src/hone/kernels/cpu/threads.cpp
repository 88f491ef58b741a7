#include "hone/kernels/cpu/threads.h"

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <exception>

namespace hone::kernels::cpu {

int thread_count() { return omp_in_parallel() != 0 ? 1 : omp_get_max_threads(); }

void set_thread_count(int count) { omp_set_num_threads(count); }

void parallel_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1 || thread_count() == 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<int64_t> taken = 0;
  std::atomic_flag failed;
  std::exception_ptr failure;
#pragma omp parallel
  try {
    const int64_t team = omp_get_num_threads();
    for (int64_t i = omp_get_thread_num(); i < count; i = team + taken++) task(i);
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
