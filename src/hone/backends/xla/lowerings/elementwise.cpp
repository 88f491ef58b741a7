#include <ATen/ExpandUtils.h>
#include <ATen/native/TypeProperties.h>
#include <ATen/ops/scalar_tensor.h>

#include <numbers>

#include "hone/backends/xla/lowerings/lowering.h"
#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

// Tensors and numbers with one type and shape, by ATen's rules.
struct Promoted {
  Promoted(std::initializer_list<c10::IValue> all, bool floats = false, Shape least = {})
      : shape(std::move(least)) {
    at::native::ResultTypeState state;
    for (const c10::IValue& x : all) {
      state = x.isTensor() ? at::native::update_result_type_state(x.toTensor(), state)
                           : at::native::update_result_type_state(x.toScalar(), state);
      if (x.isTensor()) shape = at::infer_size(shape, x.toTensor().sizes());
    }
    type = at::native::result_type(state);
    if (floats && !c10::isFloatingType(type)) type = at::kFloat;
    for (const c10::IValue& x : all) values.push_back(operand(x, type, shape));
  }

  Tensor apply(const std::string& name) const {
    return tensor_of(hlo::op(name, values, values[0].type()), type);
  }

  at::ScalarType type;
  Shape shape;
  Values values;
};

Lowering unary(const std::string& name, bool floats = true) {
  return [=](const Arguments& a) { return Promoted({a[0]}, floats).apply(name); };
}

Lowering binary(const std::string& name) {
  return [=](const Arguments& a) { return Promoted({a[0], a[1]}).apply(name); };
}

Lowering comparison(const std::string& direction) {
  return [=](const Arguments& a) {
    const Promoted both({a[0], a[1]});
    return tensor_of(hlo::compare(both.values[0], both.values[1], direction));
  };
}

Lowering logical(const std::string& name) {
  return [=](const Arguments& a) {
    return Promoted({a.tensor(0).to(at::kBool), a.tensor(1).to(at::kBool)}).apply(name);
  };
}

Tensor add_scaled(const std::string& name, const c10::IValue& x, const c10::IValue& y,
                  const c10::IValue& alpha) {
  if (alpha.isInt() && alpha.toInt() == 1) return Promoted({x, y}).apply(name);
  Promoted both({x, y});
  both.values[1] =
      hlo::op("stablehlo.multiply", {both.values[1], operand(alpha, both.type, both.shape)},
              both.values[1].type());
  return both.apply(name);
}

Tensor choose(const Tensor& condition, const c10::IValue& x, const c10::IValue& y) {
  const Promoted both({x, y}, false, condition.sizes().vec());
  return tensor_of(
      hlo::select(operand(condition, at::kBool, both.shape), both.values[0], both.values[1]),
      both.type);
}

Tensor clamped(const Tensor& x, const c10::IValue& least, const c10::IValue& most) {
  const Tensor raised = least.isNone() ? x : Promoted({x, least}).apply("stablehlo.maximum");
  return most.isNone() ? raised : Promoted({raised, most}).apply("stablehlo.minimum");
}

Tensor divide(const Arguments& a) {
  const c10::IValue& rounding = a.named("rounding_mode");
  const Promoted both({a[0], a[1]}, /*floats=*/rounding.isNone());
  require(
      rounding.isNone() || (rounding.toStringRef() == "trunc" && !c10::isFloatingType(both.type)),
      "XLA rounds only the quotients of integers, toward zero");
  return both.apply("stablehlo.divide");
}

Tensor power(const Arguments& a) {
  if (a[0].isTensor() && a[1].isScalar()) {
    if (a.number(1) == 1) return a.tensor().clone();
    if (a.number(1) == 2) return a.tensor().mul(a.tensor());
  }
  return Promoted({a[0], a[1]}).apply("stablehlo.power");
}

Tensor shift_right(const Arguments& a) {
  const Promoted both({a[0], a[1]});
  return both.apply(both.type == at::kByte ? "stablehlo.shift_right_logical"
                                           : "stablehlo.shift_right_arithmetic");
}

// GELU is x times a distribution function of x. This gives that function, and its density.
std::pair<Tensor, Tensor> gelu_gate(const Tensor& x, const std::string& approximation) {
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor square = x.square();
  if (approximation != "tanh")
    return {x.div(std::numbers::sqrt2).erf().add(1).div(2),
            square.div(-2).exp().mul(kRootOfTwoOverPi / 2)};
  constexpr double kCubic = 0.044715;
  const Tensor tanh = square.mul(kCubic).add(1).mul(x).mul(kRootOfTwoOverPi).tanh();
  return {tanh.add(1).div(2),
          tanh.square().neg().add(1).mul(square.mul(3 * kCubic).add(1)).mul(kRootOfTwoOverPi / 2)};
}

Tensor soft_plus(const Tensor& x) { return x.clamp_min(0).add(x.abs().neg().exp().log1p()); }

// Those that are formulas in other operators.
Lowerings formulas() {
  using A = const Arguments&;
  return {
      {"addcmul",
       [](A a) { return a.tensor(0).add(a.tensor(1).mul(a.tensor(2)), a[3].toScalar()); }},
      {"addcdiv",
       [](A a) { return a.tensor(0).add(a.tensor(1).div(a.tensor(2)), a[3].toScalar()); }},
      {"lerp",
       [](A a) {
         return a.tensor().add(
             Promoted({a.tensor(1).sub(a.tensor()), a[2]}).apply("stablehlo.multiply"));
       }},
      {"reciprocal", [](A a) { return Promoted({1, a[0]}, true).apply("stablehlo.divide"); }},
      {"logical_not", [](A a) { return a.tensor().eq(0); }},
      {"relu", [](A a) { return a.tensor().clamp_min(0); }},
      {"threshold_backward", [](A a) { return choose(a.tensor(1).le(a[2].toScalar()), 0, a[0]); }},
      {"silu", [](A a) { return a.tensor().mul(a.tensor().sigmoid()); }},
      {"sigmoid_backward",
       [](A a) { return a.tensor().mul(a.tensor(1)).mul(a.tensor(1).neg().add(1)); }},
      {"tanh_backward", [](A a) { return a.tensor().mul(a.tensor(1).square().neg().add(1)); }},
      {"gelu", [](A a) { return a.tensor().mul(gelu_gate(a.tensor(), a[1].toStringRef()).first); }},
      {"gelu_backward",
       [](A a) {
         const auto [gate, density] = gelu_gate(a.tensor(1), a[2].toStringRef());
         return a.tensor().mul(gate.add(a.tensor(1).mul(density)));
       }},
      {"softplus", [](A a) { return soft_plus(a.tensor().mul(a.number(1))).div(a.number(1)); }},
      {"softplus_backward",
       [](A a) { return a.tensor().mul(a.tensor(1).mul(a.number(2)).sigmoid()); }},
      {"log_sigmoid_forward",
       [](A a) {
         return c10::ivalue::Tuple::create(soft_plus(a.tensor().neg()).neg(), a.tensor().clone());
       }},
      {"log_sigmoid_backward", [](A a) { return a.tensor().mul(a.tensor(1).neg().sigmoid()); }},
  };
}

}  // namespace

Lowerings elementwise_lowerings() {
  using A = const Arguments&;
  Lowerings all = {
      {"add", [](A a) { return add_scaled("stablehlo.add", a[0], a[1], a[2]); }},
      {"sub", [](A a) { return add_scaled("stablehlo.subtract", a[0], a[1], a[2]); }},
      {"rsub", [](A a) { return add_scaled("stablehlo.subtract", a[1], a[0], a[2]); }},
      {"mul", binary("stablehlo.multiply")},
      {"div", divide},
      {"pow", power},
      {"maximum", binary("stablehlo.maximum")},
      {"minimum", binary("stablehlo.minimum")},
      {"clamp", [](A a) { return clamped(a.tensor(), a[1], a[2]); }},
      {"clamp_min", binary("stablehlo.maximum")},
      {"clamp_max", binary("stablehlo.minimum")},
      {"where", [](A a) { return choose(a.tensor(), a[1], a[2]); }},
      {"masked_fill",
       [](A a) { return choose(a.tensor(1), a[2], a[0]).to(a.tensor().scalar_type()); }},
      {"eq", comparison("EQ")},
      {"ne", comparison("NE")},
      {"lt", comparison("LT")},
      {"le", comparison("LE")},
      {"gt", comparison("GT")},
      {"ge", comparison("GE")},
      {"logical_and", logical("stablehlo.and")},
      {"logical_or", logical("stablehlo.or")},
      {"bitwise_and", binary("stablehlo.and")},
      {"bitwise_or", binary("stablehlo.or")},
      {"bitwise_xor", binary("stablehlo.xor")},
      {"bitwise_not", unary("stablehlo.not", false)},
      {"bitwise_right_shift", shift_right},
      {"neg", unary("stablehlo.negate", false)},
      {"abs", unary("stablehlo.abs", false)},
      {"sign", unary("stablehlo.sign", false)},
      {"sgn", unary("stablehlo.sign", false)},
      {"exp", unary("stablehlo.exponential")},
      {"expm1", unary("stablehlo.exponential_minus_one")},
      {"log", unary("stablehlo.log")},
      {"log1p", unary("stablehlo.log_plus_one")},
      {"sqrt", unary("stablehlo.sqrt")},
      {"rsqrt", unary("stablehlo.rsqrt")},
      {"sin", unary("stablehlo.sine")},
      {"cos", unary("stablehlo.cosine")},
      {"tanh", unary("stablehlo.tanh")},
      {"sigmoid", unary("stablehlo.logistic")},
      {"erf", unary("chlo.erf")},
  };
  all.merge(formulas());
  return all;
}

}  // namespace hone::backends::xla
