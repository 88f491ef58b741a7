#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <functional>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/lazy_tensor.h"

// ATen's operators as StableHLO.
namespace hone::backends::xla {

// The arguments of a call, by their place or their name in the operator's schema.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, at::ArrayRef<c10::IValue> values)
      : schema_(schema), values_(values) {}

  const c10::IValue& operator[](size_t place) const { return values_[place]; }
  // None if this overload has no such argument.
  const c10::IValue& named(std::string_view name) const;

  const Tensor& tensor(size_t place = 0) const { return values_[place].toTensor(); }
  const Value& value(size_t place = 0) const { return value_of(tensor(place)); }
  double number(size_t place) const { return values_[place].toScalar().toDouble(); }
  // As a dimension of the first argument, not negative.
  int64_t dim(size_t place) const {
    return c10::maybe_wrap_dim(values_[place].toInt(), tensor().dim());
  }
  // The argument `dim`, which may be one number, a list, or absent.
  Shape dims() const;
  // Of the result: the argument `dtype`, if it is given.
  at::ScalarType type_or(at::ScalarType usual) const;

 private:
  const c10::FunctionSchema& schema_;
  at::ArrayRef<c10::IValue> values_;
};

// One serves every overload of a name, and also its form in place. Several results are a tuple.
using Lowering = std::function<c10::IValue(const Arguments&)>;
using Lowerings = std::map<std::string, Lowering>;

// A tensor or a number, as a value of that type and shape.
Value operand(const c10::IValue& x, at::ScalarType type, const Shape& shape);

Lowerings elementwise_lowerings();
Lowerings shape_lowerings();
Lowerings reduction_lowerings();
Lowerings indexing_lowerings();

// Makes kDevice a device of libtorch's.
void register_device();

}  // namespace hone::backends::xla
