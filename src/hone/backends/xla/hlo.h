#pragma once

#include "hone/backends/xla/graph.h"

// StableHLO's operations, on values. Dimensions are not negative.
namespace hone::backends::xla::hlo {

// `name` has its dialect, as in "stablehlo.add".
Value op(std::string_view name, const Values& operands, Type result,
         std::string_view attributes = "");

Value constant(const at::Scalar& value, const Type& type);
Value iota(const Type& type, int64_t dim);
Value convert(const Value& x, at::ScalarType type);
// As numpy does.
Value broadcast(const Value& x, const Shape& shape);
Value reshape(const Value& x, const Shape& shape);
Value transpose(const Value& x, const Shape& order);
Value slice(const Value& x, int64_t dim, int64_t begin, int64_t end, int64_t step = 1);
// With zeros; `inner` of them between neighbours.
Value pad(const Value& x, const Shape& before, const Shape& after, const Shape& inner);
Value concatenate(const Values& parts, int64_t dim);

// `direction` is EQ, LT and so on.
Value compare(const Value& a, const Value& b, std::string_view direction);
Value select(const Value& condition, const Value& a, const Value& b);
// `combine` is add, maximum and so on, and `start` its neutral value.
Value reduce(const Value& x, const Shape& dims, std::string_view combine, const at::Scalar& start);
// [..., m, k] times [..., k, n] or [k, n], summed in 32 bits and then rounded to `result`.
Value matmul(const Value& a, const Value& b, at::ScalarType result = at::kFloat);
// The keys in order, and the int64 places that they came from. It is stable.
Values sort(const Value& keys, int64_t dim, bool descending);

// Rows of x, by a list of their numbers. With `batched`, both have one more first dimension.
Value gather_rows(const Value& x, const Value& rows, bool batched = false);
// x with `updates` added to those rows, or put in their place.
Value scatter_rows(const Value& x, const Value& rows, const Value& updates, bool adds,
                   bool batched = false);

// Along the first dimension, by an int32 number.
Value element_at(const Value& stack, const Value& index);
Value with_element(const Value& stack, const Value& index, const Value& element);
// choices[index], each of which has the same types.
Values choose(const Value& index, const std::vector<Values>& choices);
Values call(const std::shared_ptr<const Function>& function, const Values& arguments);
// carries = body(index, carries, captures) for each int32 index from `begin` to before `end`.
Values repeat(const Value& begin, const Value& end, const Scope::Closure& body,
              const Values& carries);

}  // namespace hone::backends::xla::hlo
