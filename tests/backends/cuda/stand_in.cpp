// Four make-believe GPUs, as a libtorch device of their own. As with a real one, the CPU may not
// touch their memory, and no operator takes tensors from both. ATen's operators are computed on
// copies, and hone's kernels run as blocks of one thread.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/view_native.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/util/ScopeExit.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <fstream>
#include <mutex>

#include "hone/backends/cuda/driver.h"
#include "hone/base/integers.h"
#include "hone/base/strings.h"

namespace hone::testing {
namespace {

constexpr auto kType = c10::DeviceType::PrivateUse1;
constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);
constexpr size_t kMemory = size_t{1} << 30;

class Memory final : public c10::Allocator {
 public:
  static Memory& instance() {
    static auto* memory = new Memory;
    return *memory;
  }

  c10::DataPtr allocate(size_t bytes) override {
    bytes = round_up(bytes + 1, 256);
    const std::scoped_lock lock(mutex_);
    std::vector<char*>& spare = spare_[bytes];
    if (spare.empty()) spare.push_back(start_ + std::exchange(used_, used_ + bytes));
    char* block = spare.back();
    spare.pop_back();
    sizes_[block] = bytes;
    return {block, block, release, {kType, 0}};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    open([&] { default_copy_data(to, from, bytes); });
  }

  void open(const std::function<void()>& work) const {
    mprotect(start_, used_, PROT_READ | PROT_WRITE);
    work();
    mprotect(start_, used_, PROT_NONE);
  }

 private:
  static void release(void* block) {
    Memory& memory = instance();
    const std::scoped_lock lock(memory.mutex_);
    memory.spare_[memory.sizes_.at(block)].push_back(static_cast<char*>(block));
  }

  char* start_ = static_cast<char*>(
      mmap(nullptr, kMemory, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  size_t used_ = 0;
  std::mutex mutex_;
  std::map<size_t, std::vector<char*>> spare_;
  std::map<void*, size_t> sizes_;
};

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

using Type = std::optional<at::ScalarType>;
using Layout = std::optional<at::Layout>;
using Place = std::optional<at::Device>;

Tensor empty(at::IntArrayRef sizes, Type type, Layout /*layout*/, Place /*device*/,
             std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &Memory::instance(), kKeys, type.value_or(at::kFloat),
                                   format);
}

Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Type type, Layout /*layout*/,
                     Place /*device*/, std::optional<bool> /*pinned*/) {
  return at::detail::empty_strided_generic(sizes, strides, &Memory::instance(), kKeys,
                                           type.value_or(at::kFloat));
}

const Tensor& resize(const Tensor& tensor, at::IntArrayRef sizes,
                     std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() != sizes) {
    c10::TensorImpl* inner = tensor.unsafeGetTensorImpl();
    inner->set_storage_keep_dtype(tensor.new_empty(sizes).storage());
    inner->set_sizes_contiguous(sizes);
  }
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): ATen's signature.
}

// Each time that the host would wait for a real GPU, a line goes to the file that STAND_IN_READS
// names.
void note_read() {
  if (const auto file = environment("STAND_IN_READS"))
    std::ofstream(*file, std::ios::app) << "read\n";
}

int operators_under_way = 0;  // Their copies stand for work on the GPU.

Tensor copy_from(const Tensor& from, const Tensor& to, bool /*non_blocking*/) {
  const auto on_cpu = [](const Tensor& x) {
    return at::from_blob(x.data_ptr(), x.sizes(), x.strides(), x.scalar_type());
  };
  if (to.is_cpu() && operators_under_way == 0) note_read();
  if (to.numel() > 0) Memory::instance().open([&] { on_cpu(to).copy_(on_cpu(from)); });
  return to;
}

Tensor copy_and_resize(const Tensor& from, const Tensor& to) {
  return copy_from(from, to.resize_(from.sizes()), false);
}

void compute_on_copies(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto check = [&](const Tensor& x) {
    TORCH_CHECK(!x.defined() || !x.is_cpu() || x.dim() == 0, op.operator_name(),
                " mixes two devices");
  };
  for (const c10::IValue& argument : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (argument.isTensor()) check(argument.toTensor());
    if (argument.isTensorList()) std::ranges::for_each(argument.toTensorVector(), check);
  }
  if (op.hasTag(at::Tag::data_dependent_output) || op.schema().name() == "aten::nonzero" ||
      op.schema().name() == "aten::masked_select")
    note_read();
  ++operators_under_way;
  const auto done = c10::make_scope_exit([] { --operators_under_way; });
  at::native::cpu_fallback(op, stack, /*error_on_views=*/true);
}

// What follows is as libtorch documents the operators that only CUDA has.
Tensor wide_product(const Tensor& left, const Tensor& right, at::ScalarType type) {
  TORCH_CHECK(left.scalar_type() == right.scalar_type() && left.element_size() == 2 &&
              type == at::kFloat);
  return left.to(type).mm(right.to(type));
}

// The arguments of _flash_attention_forward.
Tensor flash_attention(const std::vector<c10::IValue>& arguments) {
  const Tensor& query = arguments[0].toTensor();
  TORCH_CHECK(query.dim() == 3 && query.element_size() == 2 && query.size(2) % 8 == 0 &&
              arguments[8].toBool());
  const auto split = [&](int values, int ends, int longest) {
    const Tensor& borders = arguments[ends].toTensor();
    TORCH_CHECK(!borders.is_cpu() && borders.scalar_type() == at::kInt);
    const Tensor lengths = borders.cpu().diff().to(at::kLong);
    TORCH_CHECK(lengths.max().item<int64_t>() == arguments[longest].toInt());
    const Tensor x = arguments[values].toTensor().cpu().to(at::kFloat);
    return x.repeat_interleave(query.size(1) / x.size(1), 1)
        .transpose(0, 1)
        .split_with_sizes({lengths.const_data_ptr<int64_t>(), static_cast<size_t>(lengths.numel())},
                          1);
  };
  Tensors outputs = split(0, 3, 5);
  const Tensors keys = split(1, 4, 6);
  const Tensors values = split(2, 4, 6);
  const int64_t left = arguments[11].toOptional<int64_t>().value_or(INT32_MAX);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Tensor places = at::arange(keys[i].size(1));
    const Tensor age = places.slice(0, -outputs[i].size(1)).unsqueeze(1).sub(places);
    const Tensor scores = outputs[i].matmul(keys[i].transpose(1, 2)).mul(arguments[10].toDouble());
    outputs[i] = scores.masked_fill(age.lt(0).logical_or(age.gt(left)), -INFINITY)
                     .softmax(-1)
                     .matmul(values[i]);
  }
  return at::cat(outputs, 1).transpose(0, 1).contiguous().to(query.device(), query.scalar_type());
}

void flash_forward(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Tensor out = flash_attention(torch::jit::pop(*stack, op.schema().arguments().size()));
  torch::jit::push(*stack, out, Tensor(), Tensor(), Tensor(), Tensor());
}

struct LoneThread {
  int64_t index = 0;
  int thread = 0;
  int threads = 1;

  static float sum(float value) { return value; }
  static float max(float value) { return value; }
};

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
    return std::vector(environment("STAND_IN_HAS_NO_CARD") ? 0 : 4,
                       backends::cuda::Card{"stand-in", kMemory, true});
  }
  at::Device select(int /*index*/) override { return {kType, 0}; }

  void launch(const kernels::gpu::Program& program, int64_t blocks) override {
    if (environment("STAND_IN_IS_BROKEN")) return;
    Memory::instance().open([&] {
      for (int64_t index = 0; index < blocks; ++index) {
        std::visit([&](const auto& kernel) { kernel(LoneThread{index}); }, program);
      }
    });
  }

  void join(const c10::intrusive_ptr<c10d::Store>& /*store*/, int /*rank*/, int /*size*/,
            std::chrono::seconds /*timeout*/,
            c10::intrusive_ptr<c10d::Backend>& /*backend*/) override {}
};

TORCH_LIBRARY_IMPL(aten, PrivateUse1, operators) {
  operators.impl("empty.memory_format", empty);
  operators.impl("empty_strided", empty_strided);
  operators.impl("resize_", resize);
  operators.impl("_copy_from", copy_from);
  operators.impl("_copy_from_and_resize", copy_and_resize);
  operators.impl("as_strided", at::native::as_strided_tensorimpl);
  operators.impl("view", at::native::view);
  operators.impl("_reshape_alias", at::native::_reshape_alias);
  operators.impl("mm.dtype", wide_product);
}

// Above autograd, which then differentiates what it is made of.
TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, operators) {
  operators.impl("_flash_attention_forward",
                 torch::CppFunction::makeFromBoxedFunction<flash_forward>());
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, operators) {
  operators.fallback(torch::CppFunction::makeFromBoxedFunction<compute_on_copies>());
}

}  // namespace
}  // namespace hone::testing

hone::backends::cuda::Driver* hone::backends::cuda::hone_gpu_driver() {
  static testing::StandIn driver;
  return &driver;
}
