#include "hone/backends/cuda/driver.h"

#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/Type.h>

#include <barrier>
#include <fstream>
#include <numeric>
#include <thread>

#include "device.h"
#include "hone/backends/cuda/kernels/program.h"
#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::testing {
namespace {

namespace gpu = kernels::gpu;

std::optional<std::vector<std::function<void()>>> captured;

void log_line(const std::string& line) {
  static const auto file = environment("STAND_IN_LOG");
  if (file) std::ofstream(*file, std::ios::app) << line << '\n';
}

struct Guard final : c10::impl::NoOpDeviceGuardImpl<kType> {
  c10::Device getDevice() const override { return {kType, 0}; }
  c10::Device exchangeDevice(c10::Device device) const override { return device; }
  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

// What a block's threads have in common.
struct Team {
  explicit Team(int threads) : barrier(threads), offers(threads) { shared.fill(NAN); }

  std::barrier<> barrier;
  std::vector<float> offers;
  std::array<float, gpu::kSharedFloats> shared{};
};

struct Thread {
  int64_t index;
  int thread;
  int threads;
  Team* team;

  void sync() const {
    if (threads > 1) team->barrier.arrive_and_wait();
  }
  float* shared() const { return team->shared.data(); }

  template <class Combine>
  float reduce(float value, Combine combine) const {
    team->offers[thread] = value;
    sync();
    value = std::accumulate(team->offers.begin() + 1, team->offers.end(), team->offers[0], combine);
    sync();
    return value;
  }
  float sum(float value) const { return reduce(value, std::plus()); }
  float max(float value) const { return reduce(value, fmaxf); }
};

// Two blocks run at a time, so that a race between blocks shows too.
template <class Kernel>
void run(const Kernel& kernel, const gpu::Call& call) {
  static const auto most = static_cast<int>(number_in("STAND_IN_THREADS", 1));
  const int threads = std::min(call.threads, most);
  std::array teams = {Team(threads), Team(threads)};
  const auto work = [&](int team, int thread) {
    for (Thread own{team, thread, threads, &teams[team]}; own.index < call.blocks; own.index += 2) {
      call.is_wide ? kernel.template run<gpu::kWide>(own) : kernel.template run<1>(own);
      own.sync();
    }
  };
  std::vector<std::jthread> all;
  for (const int team : {0, 1}) {
    if (threads == 1) work(team, 0);
    for (int thread = 0; threads > 1 && thread < threads; ++thread)
      all.emplace_back(work, team, thread);
  }
}

class StandIn final : public backends::cuda::Driver {
 public:
  StandIn() {
    static Guard guard;
    c10::register_privateuse1_backend("standin");
    c10::impl::registerDeviceGuard(kType, &guard);
    c10::SetAllocator(kType, &Memory::instance());
    at::RegisterPrivateUse1HooksInterface(new Hooks);
  }

  std::vector<backends::cuda::Card> cards() override {
    // CUDA says the same where there is no driver at all.
    if (environment("STAND_IN_HAS_NO_CARD") || environment("STAND_IN_HAS_OLD_DRIVER"))
      throw Error("CUDA: CUDA driver version is insufficient for CUDA runtime version");
    return {4, {"stand-in", number_in("STAND_IN_BYTES", 1 << 30), true, true}};
  }
  at::Device select(int /*index*/) override { return {kType, 0}; }

  void launch(const gpu::Call& call) override {
    TORCH_CHECK(call.blocks > 0 && call.threads % gpu::kWarp == 0 &&
                call.threads <= gpu::kMostThreads);
    std::visit(
        [&]<class Kernel>(const Kernel& kernel) {
          testing::launch(c10::demangle_type<Kernel>(), call.bytes, [=, works = !is_broken_] {
            if (works) Memory::instance().open([&] { run(kernel, call); });
          });
        },
        call.program);
  }

  std::function<void()> capture(const std::function<void()>& work) override {
    captured.emplace();
    const auto end = c10::make_scope_exit([] { captured.reset(); });
    work();
    return [all = *captured] {
      testing::launch("graph", 0, [&] {
        for (const auto& each : all) each();
      });
    };
  }

  Tensor pinned(const Tensor& values) override { return values; }
  int64_t peak_memory() override { return Memory::instance().peak(); }
  void reset_peak_memory() override { Memory::instance().reset_peak(); }

  void join(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/, int /*size*/,
            std::chrono::seconds /*timeout*/,
            c10::intrusive_ptr<c10d::Backend>& /*backend*/) override {}

 private:
  bool is_broken_ = environment("STAND_IN_IS_BROKEN").has_value();
};

}  // namespace

int64_t number_in(const char* variable, int64_t otherwise) {
  const auto text = environment(variable);
  return text ? std::stoll(*text) : otherwise;
}

void launch(std::string_view name, int64_t bytes, std::function<void()> work) {
  constexpr int64_t kLarge = 4 << 20;
  static const bool skips = environment("STAND_IN_SKIPS").has_value();
  if (captured) {
    captured->push_back(std::move(work));
    return;
  }
  log_line(fmt::format("launch\t{}\t{}", name, bytes));
  if (!skips || bytes < kLarge) work();
}

bool is_capturing() { return captured.has_value(); }

void note_wait() {
  TORCH_CHECK(!captured, "operation not permitted when stream is capturing");
  log_line("wait");
}

int64_t bytes_of(const Tensors& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors)
    bytes += tensor.defined() ? tensor.numel() * tensor.element_size() : 0;
  return bytes;
}

}  // namespace hone::testing

hone::backends::cuda::Driver* hone::backends::cuda::hone_gpu_driver() {
  static testing::StandIn driver;
  return &driver;
}
