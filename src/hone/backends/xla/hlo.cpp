#include "hone/backends/xla/hlo.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace hone::backends::xla::hlo {
namespace {

Shape counting(int64_t first, int64_t end) {
  Shape numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

std::string array(const Shape& numbers) {
  return numbers.empty() ? "array<i64>" : fmt::format("array<i64: {}>", fmt::join(numbers, ", "));
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  for (const Value& value : values) types.push_back(value.type());
  return types;
}

std::string generic(std::string_view name, const Values& operands, std::span<const Type> results,
                    std::string_view attributes, std::string_view regions = "") {
  return fmt::format("\"{}\"({}) {} {{{}}} : ({}) -> ({})", name, operand_list(0, operands.size()),
                     regions, attributes, joined_types(operands), joined_types(results));
}

// A region that combines two single numbers. Without `combine`, it gives the second.
std::string combiner(std::string_view combine, at::ScalarType element) {
  const std::string type = Type{element}.text();
  if (combine.empty())
    return fmt::format("({{ ^bb0(%x: {0}, %y: {0}): stablehlo.return %y : {0} }})", type);
  return fmt::format(
      "({{ ^bb0(%x: {0}, %y: {0}): %z = stablehlo.{1} %x, %y : {0} stablehlo.return %z : {0} }})",
      type, combine);
}

// The start of one element of a stack, and the stack's shape with a first dimension of 1.
std::pair<Values, Shape> window_at(const Value& stack, const Value& index) {
  Values starts(stack.shape().size(), constant(0, {at::kInt}));
  starts[0] = index;
  Shape sizes = stack.shape();
  sizes[0] = 1;
  return {starts, sizes};
}

}  // namespace

Value op(std::string_view name, const Values& operands, Type result, std::string_view attributes) {
  std::string text = generic(name, operands, {&result, 1}, attributes);
  return record(std::move(text), operands, {std::move(result)})[0];
}

Value constant(const at::Scalar& value, const Type& type) {
  const auto literal = [](const std::string& text, at::ScalarType element) {
    return record(fmt::format("stablehlo.constant dense<{}> : {}", text, Type{element}.text()), {},
                  {{element}})[0];
  };
  const Value one =
      c10::isFloatingType(type.element)
          ? literal(fmt::format("0x{:08X}",
                                std::bit_cast<uint32_t>(static_cast<float>(value.toDouble()))),
                    at::kFloat)
          : literal(std::to_string(value.toLong()), at::kLong);
  return broadcast(convert(one, type.element), type.shape);
}

Value iota(const Type& type, int64_t dim) {
  return op("stablehlo.iota", {}, type, fmt::format("iota_dimension = {} : i64", dim));
}

Value convert(const Value& x, at::ScalarType type) {
  type = stored_type(type);
  return x.type().element == type ? x : op("stablehlo.convert", {x}, {type, x.shape()});
}

Value broadcast(const Value& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int64_t rank = std::ssize(shape);
  return op("stablehlo.broadcast_in_dim", {x}, {x.type().element, shape},
            "broadcast_dimensions = " + array(counting(rank - x.type().rank(), rank)));
}

Value reshape(const Value& x, const Shape& shape) {
  return x.shape() == shape ? x : op("stablehlo.reshape", {x}, {x.type().element, shape});
}

Value transpose(const Value& x, const Shape& order) {
  if (std::ranges::is_sorted(order)) return x;
  Type type{x.type().element};
  for (const int64_t dim : order) type.shape.push_back(x.shape()[dim]);
  return op("stablehlo.transpose", {x}, type, "permutation = " + array(order));
}

Value slice(const Value& x, int64_t dim, int64_t begin, int64_t end, int64_t step) {
  Shape starts(x.shape().size());
  Shape limits = x.shape();
  Shape steps(starts.size(), 1);
  Type type = x.type();
  starts[dim] = begin;
  limits[dim] = end;
  steps[dim] = step;
  type.shape[dim] = (end - begin + step - 1) / step;
  if (type.shape == x.shape()) return x;
  return op("stablehlo.slice", {x}, type,
            fmt::format("start_indices = {}, limit_indices = {}, strides = {}", array(starts),
                        array(limits), array(steps)));
}

Value pad(const Value& x, const Shape& before, const Shape& after, const Shape& inner) {
  Type type = x.type();
  for (size_t dim = 0; dim < before.size(); ++dim)
    type.shape[dim] +=
        before[dim] + after[dim] + inner[dim] * std::max<int64_t>(type.shape[dim] - 1, 0);
  return op("stablehlo.pad", {x, constant(0, {type.element})}, type,
            fmt::format("edge_padding_low = {}, edge_padding_high = {}, interior_padding = {}",
                        array(before), array(after), array(inner)));
}

Value concatenate(const Values& parts, int64_t dim) {
  Type type = parts[0].type();
  type.shape[dim] = 0;
  for (const Value& part : parts) type.shape[dim] += part.shape()[dim];
  return op("stablehlo.concatenate", parts, type, fmt::format("dimension = {} : i64", dim));
}

Value compare(const Value& a, const Value& b, std::string_view direction) {
  return op("stablehlo.compare", {a, b}, {at::kBool, a.shape()},
            fmt::format("comparison_direction = #stablehlo<comparison_direction {}>", direction));
}

Value select(const Value& condition, const Value& a, const Value& b) {
  return op("stablehlo.select", {condition, a, b}, a.type());
}

Value reduce(const Value& x, const Shape& dims, std::string_view combine, const at::Scalar& start) {
  Type type{x.type().element};
  for (int64_t dim = 0; dim < x.type().rank(); ++dim) {
    if (std::ranges::count(dims, dim) == 0) type.shape.push_back(x.shape()[dim]);
  }
  const Values operands = {x, constant(start, {type.element})};
  return record(generic("stablehlo.reduce", operands, {&type, 1}, "dimensions = " + array(dims),
                        combiner(combine, type.element)),
                operands, {type})[0];
}

Value matmul(const Value& a, const Value& b, at::ScalarType result) {
  const int64_t rank = a.type().rank();
  const int64_t batched = b.type().rank() - 2;
  Type type{result, a.shape()};
  type.shape.back() = b.shape().back();
  // By default, a TPU rounds fp32 factors to bf16.
  const char* precision = a.type().element == at::kFloat ? "HIGHEST" : "DEFAULT";
  return record(fmt::format("stablehlo.dot_general $0, $1, batching_dims = [{0}] x [{0}], "
                            "contracting_dims = [{1}] x [{2}], "
                            "precision = [{3}, {3}] : ({4}, {5}) -> {6}",
                            fmt::join(counting(0, batched), ", "), rank - 1, batched, precision,
                            a.type().text(), b.type().text(), type.text()),
                {a, b}, {type})[0];
}

Values sort(const Value& keys, int64_t dim, bool descending) {
  const Values operands = {keys, iota({at::kLong, keys.shape()}, dim)};
  const std::string order = fmt::format(
      "({{ ^bb0(%x: {0}, %y: {0}, %i: tensor<i64>, %j: tensor<i64>): %z = stablehlo.compare {1}, "
      "%x, %y : ({0}, {0}) -> "
      "tensor<i1> stablehlo.return %z : tensor<i1> }})",
      Type{keys.type().element}.text(), descending ? "GT" : "LT");
  const std::vector<Type> types = types_of(operands);
  return record(generic("stablehlo.sort", operands, types,
                        fmt::format("dimension = {} : i64, is_stable = true", dim), order),
                operands, types);
}

Value gather_rows(const Value& x, const Value& rows, bool batched) {
  const int64_t dim = batched ? 1 : 0;
  Type type = x.type();
  type.shape[dim] = rows.shape()[dim];
  Shape sizes = x.shape();
  std::fill_n(sizes.begin(), dim + 1, 1);
  return op(
      "stablehlo.gather", {x, convert(rows, at::kInt)}, type,
      fmt::format("dimension_numbers = #stablehlo.gather<offset_dims = [{0}], collapsed_slice_dims "
                  "= [{1}], {2}"
                  "start_index_map = [{1}], index_vector_dim = {3}>, slice_sizes = {4}",
                  fmt::join(counting(dim + 1, type.rank()), ", "), dim,
                  batched ? "operand_batching_dims = [0], start_indices_batching_dims = [0], " : "",
                  dim + 1, array(sizes)));
}

Value scatter_rows(const Value& x, const Value& rows, const Value& updates, bool adds,
                   bool batched) {
  const int64_t dim = batched ? 1 : 0;
  const Type& type = x.type();
  const Values operands = {x, convert(rows, at::kInt), updates};
  const std::string numbers = fmt::format(
      "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{0}], "
      "inserted_window_dims = [{1}], {2}"
      "scatter_dims_to_operand_dims = [{1}], index_vector_dim = {3}>",
      fmt::join(counting(dim + 1, type.rank()), ", "), dim,
      batched ? "input_batching_dims = [0], scatter_indices_batching_dims = [0], " : "", dim + 1);
  return record(generic("stablehlo.scatter", operands, {&type, 1}, numbers,
                        combiner(adds ? "add" : "", type.element)),
                operands, {type})[0];
}

Value element_at(const Value& stack, const Value& index) {
  auto [operands, sizes] = window_at(stack, index);
  operands.insert(operands.begin(), stack);
  return reshape(op("stablehlo.dynamic_slice", operands, {stack.type().element, sizes},
                    "slice_sizes = " + array(sizes)),
                 {sizes.begin() + 1, sizes.end()});
}

Value with_element(const Value& stack, const Value& index, const Value& element) {
  auto [operands, sizes] = window_at(stack, index);
  operands.insert(operands.begin(), {stack, reshape(element, sizes)});
  return op("stablehlo.dynamic_update_slice", operands, stack.type());
}

Values choose(const Value& index, const std::vector<Values>& choices) {
  Values operands = {index};
  std::vector<std::string> branches;
  for (const Values& choice : choices) {
    branches.push_back(fmt::format("{{ stablehlo.return {} : {} }}",
                                   operand_list(operands.size(), choice.size()),
                                   joined_types(choice)));
    operands.insert(operands.end(), choice.begin(), choice.end());
  }
  return record(fmt::format("\"stablehlo.case\"($0) ({}) : (tensor<i32>) -> ({})",
                            fmt::join(branches, ", "), joined_types(choices[0])),
                operands, types_of(choices[0]));
}

Values call(const std::shared_ptr<const Function>& function, const Values& arguments) {
  return record(fmt::format("func.call {}({}) : ({}) -> ({})", function->name,
                            operand_list(0, arguments.size()), joined_types(arguments),
                            joined_types(function->results)),
                arguments, function->results, function);
}

Values repeat(const Value& begin, const Value& end, const Scope::Closure& body,
              const Values& carries) {
  Values operands = {begin};
  operands.insert(operands.end(), carries.begin(), carries.end());
  const std::vector<Type> types = types_of(operands);
  std::vector<std::string> starts;
  std::vector<std::string> arguments;
  std::vector<std::string> results = {"%next"};
  for (size_t i = 0; i < types.size(); ++i) {
    starts.push_back(fmt::format("%c{0} = ${0}", i));
    arguments.push_back(fmt::format("%c{}", i));
    if (i > 0) results.push_back(fmt::format("%r#{}", i - 1));
  }
  if (!body.captures.empty()) arguments.push_back(operand_list(types.size(), body.captures.size()));
  operands.insert(operands.end(), body.captures.begin(), body.captures.end());
  const std::string body_types = joined_types(operands);
  operands.push_back(end);
  const Values all =
      record(fmt::format("stablehlo.while({0}) : {1} cond {{\n"
                         "    %more = stablehlo.compare LT, %c0, ${2} : (tensor<i32>, "
                         "tensor<i32>) -> tensor<i1>\n"
                         "    stablehlo.return %more : tensor<i1>\n"
                         "  }} do {{\n"
                         "    %r:{3} = func.call {4}({5}) : ({6}) -> ({7})\n"
                         "    %one = stablehlo.constant dense<1> : tensor<i32>\n"
                         "    %next = stablehlo.add %c0, %one : tensor<i32>\n"
                         "    stablehlo.return {8} : {1}\n"
                         "  }}",
                         fmt::join(starts, ", "), joined_types(types), operands.size() - 1,
                         carries.size(), body.function->name, fmt::join(arguments, ", "),
                         body_types, joined_types(carries), fmt::join(results, ", ")),
             operands, types, body.function);
  return {all.begin() + 1, all.end()};
}

}  // namespace hone::backends::xla::hlo
