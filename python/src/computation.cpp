#include "computation.h"

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/typeid.h>
#include <nanobind/nanobind.h>

#include <mutex>
#include <utility>

#include "hone/backends/cpu/kernels/arena.h"
#include "hone/base/log.h"
#include "hone/base/signals.h"
#include "hone/train/task.h"

namespace hone::python {
namespace {

thread_local bool is_computing = false;

// The arena never gives memory back, and oneDNN frees a block through whichever allocator is
// current. So PyTorch's own tensors must stay with the allocator that they had.
class SplitAllocator final : public c10::Allocator {
 public:
  SplitAllocator() { c10::SetCPUAllocator(this, /*priority=*/2); }  // Above start_runtime()'s.

  c10::DataPtr allocate(size_t bytes) override {
    if (!is_computing) return usual_->allocate(bytes);
    void* block = kernels::arena::allocate(bytes);
    return {block, block, kernels::arena::release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return is_computing ? kernels::arena::release : usual_->raw_deleter();
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    usual_->copy_data(to, from, bytes);
  }

 private:
  c10::Allocator* usual_ = c10::GetCPUAllocator();
};

// libtorch as the command finds it.
class PlainTorch {
 public:
  PlainTorch() {
    // Never destroyed: tensors are freed after static objects are.
    [[maybe_unused]] static const auto* const allocator = new SplitAllocator;
    use_type(caffe2::TypeMeta::Make<float>());
  }
  PlainTorch(const PlainTorch&) = delete;
  PlainTorch& operator=(const PlainTorch&) = delete;
  ~PlainTorch() {
    use_type(type_);
    use_threads(threads_);
    is_computing = was_computing_;
  }

 private:
  static void use_type(caffe2::TypeMeta type) {
    if (c10::get_default_dtype() != type) c10::set_default_dtype(type);
  }

  c10::InferenceMode with_gradients_{false};
  c10::impl::ExcludeDispatchKeyGuard without_autocast_{c10::autocast_dispatch_keyset};
  caffe2::TypeMeta type_ = c10::get_default_dtype();
  int threads_ = at::get_num_threads();
  bool was_computing_ = std::exchange(is_computing, true);
};

}  // namespace

void run_computation(const std::function<void()>& work) {
  static std::recursive_mutex turn;  // A callback may compute too.
  const nanobind::gil_scoped_release released;
  const std::scoped_lock lock(turn);
  const StopSignals signals;
  const PlainTorch torch;
  try {
    work();
  } catch (const train::StepAbandoned&) {
    log::clear_bar();
  } catch (const InputError&) {
    // A reward's trial, for one, fails when the signal cuts it short.
    if (!StopSignals::received()) throw;
  }
  if (StopSignals::received()) throw Interrupted("stopped by a signal");
}

void call_python(const std::function<void()>& call) {
  const auto restore =
      c10::make_scope_exit([was = std::exchange(is_computing, false)] { is_computing = was; });
  const nanobind::gil_scoped_acquire held;
  call();
}

void use_threads(int count) {
  if (at::get_num_threads() != count) at::set_num_threads(count);
}

}  // namespace hone::python
