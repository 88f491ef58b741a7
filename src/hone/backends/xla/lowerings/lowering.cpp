#include "hone/backends/xla/lowerings/lowering.h"

#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <torch/library.h>

#include <unordered_map>

#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

struct Guard final : c10::impl::NoOpDeviceGuardImpl<at::kXLA> {
  c10::Device getDevice() const override { return kDevice; }
  c10::Device exchangeDevice(c10::Device device) const override { return device; }
  c10::Stream getStream(c10::Device device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device);
  }
  c10::Stream exchangeStream(c10::Stream stream) const noexcept override { return stream; }
};

class Kernel final : public c10::OperatorKernel {
 public:
  Kernel(Lowering lowering, bool is_in_place)
      : lowering_(std::move(lowering)), is_in_place_(is_in_place) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet /*keys*/,
                  torch::jit::Stack* stack) const {
    const size_t count = op.schema().arguments().size();
    const Arguments arguments(op.schema(), torch::jit::last(*stack, count));
    c10::IValue result = lowering_(arguments);
    if (is_in_place_) {
      assign(arguments.tensor(), value_of(result.toTensor()));
      result = arguments[0];
    }
    torch::jit::drop(*stack, count);
    if (!result.isTuple()) {
      stack->push_back(std::move(result));
      return;
    }
    for (const c10::IValue& part : result.toTupleRef().elements()) stack->push_back(part);
  }

 private:
  Lowering lowering_;
  bool is_in_place_;
};

void refuse_operator(const c10::OperatorHandle& op, torch::jit::Stack* /*stack*/) {
  throw Error("XLA cannot run {}; use another device", c10::toString(op.operator_name()));
}

}  // namespace

const c10::IValue& Arguments::named(std::string_view name) const {
  static const c10::IValue none;
  const auto place = schema_.argumentIndexWithName(name);
  return place ? values_[*place] : none;
}

Shape Arguments::dims() const {
  const c10::IValue& given = named("dim");
  if (given.isInt()) return {given.toInt()};
  return given.isNone() ? Shape() : given.toIntVector();
}

at::ScalarType Arguments::type_or(at::ScalarType usual) const {
  return named("dtype").isNone() ? usual : named("dtype").toScalarType();
}

Value operand(const c10::IValue& x, at::ScalarType type, const Shape& shape) {
  if (x.isTensor() && (x.toTensor().is_xla() || x.toTensor().dim() > 0))
    return hlo::broadcast(hlo::convert(value_of(x.toTensor()), type), shape);
  const at::Scalar number = x.isTensor() ? x.toTensor().item() : x.toScalar();
  if (!number.isFloatingPoint()) return hlo::constant(number, {stored_type(type), shape});
  return hlo::broadcast(hlo::convert(number_value(number.toDouble()), type), shape);
}

void register_device() {
  static Guard guard;
  c10::impl::registerDeviceGuard(at::kXLA, &guard);
  Lowerings all = elementwise_lowerings();
  for (Lowerings more : {shape_lowerings(), reduction_lowerings(), indexing_lowerings()})
    all.merge(more);

  // Like the runtime, they last as long as the process.
  static auto* operators =
      new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::XLA, __FILE__, __LINE__);
  static auto* others =
      new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::XLA, __FILE__, __LINE__);
  others->fallback(torch::CppFunction::makeFromBoxedFunction<refuse_operator>());
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("aten::")) continue;
    const std::string bare = name.name.substr(6);
    const bool is_in_place = bare.ends_with('_') && !all.contains(bare);
    const auto lowering = all.find(is_in_place ? bare.substr(0, bare.size() - 1) : bare);
    if (lowering == all.end()) continue;
    const auto op = dispatcher.findSchema(name);
    // Autograd differentiates such a composite through its parts, and a kernel would hide them.
    if (!op || op->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) ||
        op->hasTag(at::Tag::inplace_view) ||
        std::ranges::any_of(op->schema().arguments(), &c10::Argument::is_out)) {
      continue;
    }
    operators->impl(c10::toString(name).c_str(),
                    torch::CppFunction::makeFromBoxedFunctor(
                        std::make_unique<Kernel>(lowering->second, is_in_place)));
  }
}

}  // namespace hone::backends::xla
