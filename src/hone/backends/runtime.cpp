#include "hone/backends/runtime.h"

#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <c10/core/CPUAllocator.h>

#include "hone/backends/cpu/backend.h"
#include "hone/backends/cpu/kernels/arena.h"
#include "hone/backends/cpu/kernels/simd.h"
#include "hone/backends/cpu/kernels/threads.h"

namespace hone::backends {
namespace {

class ArenaAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* block = kernels::arena::allocate(bytes);
    return {block, block, kernels::arena::release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return kernels::arena::release; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

void start_runtime(int threads) {
  kernels::cpu::simd();  // Refuses a bad HONE_ISA before any work is done.
  static ArenaAllocator allocator;
  c10::SetCPUAllocator(&allocator, /*priority=*/1);
  // A GPU's backward pass would get a thread of its own, beside the one that talks to the mesh.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  at::set_num_threads(threads);
  kernels::cpu::set_thread_count(threads);
  static const cpu::Cpu backend;
  ops::set_host(backend);
}

void reserve_memory(int64_t bytes) {
  constexpr int64_t kPage = 4096;
  const auto block = kernels::arena::buffer<char>(bytes);
  kernels::cpu::parallel_ranges(bytes / kPage, kPage, [&](int64_t begin, int64_t end) {
    for (int64_t page = begin; page < end; ++page) block.get()[page * kPage] = 0;
  });
}

std::string_view instruction_set() { return kernels::cpu::simd().name; }

bool cpu_has_bf16() { return kernels::cpu::simd().native_bf16; }

double int8_product_speedup() { return kernels::cpu::simd().int8_speedup; }

}  // namespace hone::backends
