#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "hone/ops/tensor.h"

// Four make-believe GPUs, as a libtorch device of their own. As with a real one, the CPU may not
// touch their memory, and no operator takes tensors from both. These variables change them:
//
//   STAND_IN_BYTES       the memory of each
//   STAND_IN_FREE_BYTES  what other programs leave of it
//   STAND_IN_THREADS     the most threads that run a block of hone's kernels; 1 by default
//   STAND_IN_LOG         a file that gets a line for each launch, with its bytes, and each wait
//   STAND_IN_SKIPS       large launches are only logged, and memory starts as zeros
//   STAND_IN_IS_BROKEN, STAND_IN_HAS_NO_CARD, STAND_IN_HAS_OLD_DRIVER
namespace hone::testing {

inline constexpr auto kType = c10::DeviceType::PrivateUse1;

int64_t number_in(const char* variable, int64_t otherwise);

// Logs a launch, and runs it now or, during a capture, with the graph.
void launch(std::string_view name, int64_t bytes, std::function<void()> work);
bool is_capturing();
void note_wait();
int64_t bytes_of(const Tensors& tensors);

// New memory holds NaN, so that reading it shows.
class Memory final : public c10::Allocator {
 public:
  static Memory& instance();

  c10::DataPtr allocate(size_t bytes) override;
  void copy_data(void* to, const void* from, size_t bytes) const override;

  int64_t peak() const { return peak_; }
  void reset_peak() { peak_ = live_; }
  // The same memory, as a tensor of the CPU's.
  Tensor on_cpu(const Tensor& tensor) const;
  // While it runs, the device's own addresses can be used.
  void open(const std::function<void()>& work) const;

 private:
  static void release(void* block);
  char* mirror_of(const void* address) const;

  char* start_ = nullptr;
  char* mirror_ = nullptr;
  size_t used_ = 0;
  int64_t live_ = 0;
  int64_t peak_ = 0;
  std::mutex mutex_;
  std::map<size_t, std::vector<char*>> spare_;
  std::map<void*, size_t> sizes_;
  std::set<void*> of_graphs_;  // They are never used again.
};

}  // namespace hone::testing
