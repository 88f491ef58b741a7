#include <ATen/ops/from_blob.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "device.h"
#include "hone/base/integers.h"
#include "hone/base/strings.h"

namespace hone::testing {
namespace {

const bool kStartsAsZeros = environment("STAND_IN_SKIPS").has_value();

}  // namespace

Memory& Memory::instance() {
  static auto* memory = new Memory;
  return *memory;
}

c10::DataPtr Memory::allocate(size_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (start_ == nullptr) {  // Not before, or processes that are forked would share it.
    constexpr size_t kAddresses = size_t{1} << 37;
    const int file = memfd_create("stand-in", MFD_CLOEXEC);
    TORCH_CHECK(ftruncate(file, kAddresses) == 0);
    start_ = static_cast<char*>(mmap(nullptr, kAddresses, PROT_NONE, MAP_SHARED, file, 0));
    mirror_ =
        static_cast<char*>(mmap(nullptr, kAddresses, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  }
  bytes = round_up(bytes + 1, kStartsAsZeros ? 4096 : 256);
  static const int64_t limit = number_in("STAND_IN_FREE_BYTES", INT64_MAX);
  TORCH_CHECK_WITH(OutOfMemoryError, live_ + static_cast<int64_t>(bytes) <= limit,
                   "CUDA out of memory. Tried to allocate ", bytes,
                   " bytes. GPU 0 has a total capacity of ", limit, " bytes.");
  std::vector<char*>& spare = spare_[bytes];
  if (spare.empty()) spare.push_back(start_ + std::exchange(used_, used_ + bytes));
  char* block = spare.back();
  spare.pop_back();
  sizes_[block] = bytes;
  if (is_capturing()) of_graphs_.insert(block);
  peak_ = std::max(peak_, live_ += static_cast<int64_t>(bytes));
  if (kStartsAsZeros) {
    madvise(mirror_of(block), bytes, MADV_REMOVE);
  } else {
    std::memset(mirror_of(block), 0xff, bytes);
  }
  return {block, block, release, {kType, 0}};
}

void Memory::release(void* block) {
  Memory& memory = instance();
  const std::scoped_lock lock(memory.mutex_);
  const size_t bytes = memory.sizes_.at(block);
  memory.live_ -= static_cast<int64_t>(bytes);
  if (!memory.of_graphs_.contains(block)) memory.spare_[bytes].push_back(static_cast<char*>(block));
}

char* Memory::mirror_of(const void* address) const {
  return mirror_ + (static_cast<const char*>(address) - start_);
}

void Memory::copy_data(void* to, const void* from, size_t bytes) const {
  default_copy_data(mirror_of(to), mirror_of(from), bytes);
}

Tensor Memory::on_cpu(const Tensor& tensor) const {
  if (tensor.is_cpu()) return tensor.detach();
  return at::from_blob(tensor.numel() > 0 ? mirror_of(tensor.const_data_ptr()) : mirror_,
                       tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

void Memory::open(const std::function<void()>& work) const {
  mprotect(start_, used_, PROT_READ | PROT_WRITE);
  work();
  mprotect(start_, used_, PROT_NONE);
}

}  // namespace hone::testing
