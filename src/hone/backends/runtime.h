#pragma once

#include <cstdint>
#include <string_view>

namespace hone::backends {

// Sets the threads of libtorch and the kernels, gives tensors their memory from the arena, and
// makes the CPU's kernels the host's back end. Throws InputError if HONE_ISA names no instruction
// set of this CPU.
void start_runtime(int threads);

// Faults in so much of the arena on all threads. Threads that pack one small weight together would
// otherwise all wait for the same fresh huge page.
void reserve_memory(int64_t bytes);

// Of the kernels that this process uses.
std::string_view instruction_set();
bool cpu_has_bf16();
// Of this CPU's products in 8 bits, over those in bf16 if it has that, or else in fp32.
double int8_product_speedup();

}  // namespace hone::backends
