#include "hone/backends/xla/loops.h"

#include <algorithm>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/runtime.h"
#include "hone/ops/autograd.h"

namespace hone::backends::xla {
namespace {

// What one round of a scan gives.
struct Round {
  Values carries;
  Values elements;  // Each is stacked with those of the other rounds.
};

// Traces `body` once. It gets the round's int32 index, and the carries.
Round scan(int64_t count, bool reverse, const Values& carries,
           const std::function<Round(const Value&, const Values&)>& body) {
  std::vector<Type> stacks;
  Scope::Closure closure;
  {
    Scope scope;
    Value index = scope.parameter({at::kInt});
    if (reverse)
      index =
          hlo::op("stablehlo.subtract", {hlo::constant(count - 1, {at::kInt}), index}, {at::kInt});
    Values inner;
    for (const Value& carry : carries) inner.push_back(scope.parameter(carry.type()));
    auto [results, elements] = body(index, inner);
    for (const Value& element : elements) {
      Type& stack = stacks.emplace_back(element.type());
      stack.shape.insert(stack.shape.begin(), count);
      results.push_back(hlo::with_element(scope.parameter(stack), index, element));
    }
    closure = scope.close(results);
  }
  Values starts = carries;
  for (const Type& stack : stacks) starts.push_back(hlo::constant(0, stack));
  const Values ends = hlo::repeat(count, closure, starts);
  const auto border = ends.begin() + std::ssize(carries);
  return {{ends.begin(), border}, {border, ends.end()}};
}

Value laid_out(const Value& value, const Layout& layout) {
  return layout.empty() ? value : Runtime::get().constrain(value, layout);
}

// One call of fold()'s body, as a function from x to the next x and the cells' new values.
struct Call {
  Scope::Closure closure;
  std::vector<Cell*> changed;
};

// The stack of which the calls' captures at that place are the elements, in order, if there is one.
std::optional<Value> common_stack(std::span<const Call> calls, size_t place) {
  const auto& first = calls[0].closure.captures[place].node->element_of;
  if (!first || first->first.shape()[0] != std::ssize(calls)) return std::nullopt;
  for (int64_t i = 0; i < std::ssize(calls); ++i) {
    if (calls[i].closure.captures[place].node->element_of != std::pair{first->first, i})
      return std::nullopt;
  }
  return first->first;
}

// The captures of call number `index`. Those that differ are chosen where they lie, so that no
// stack of all layers' weights is ever made.
Values captures_at(std::span<const Call> calls, const Value& index) {
  Values captures = calls[0].closure.captures;
  std::vector<size_t> places;
  std::vector<Values> choices(calls.size());
  for (size_t place = 0; place < captures.size(); ++place) {
    const auto is_same = [&](const Call& call) {
      return call.closure.captures[place] == captures[place];
    };
    if (std::ranges::all_of(calls, is_same)) continue;
    if (const auto stack = common_stack(calls, place)) {
      captures[place] = hlo::element_at(*stack, index);
      continue;
    }
    places.push_back(place);
    for (size_t i = 0; i < calls.size(); ++i)
      choices[i].push_back(calls[i].closure.captures[place]);
  }
  if (places.empty()) return captures;
  for (size_t i = 0; const Value& chosen : hlo::choose(index, choices)) {
    Value& capture = captures[places[i++]];
    capture = laid_out(chosen, capture.node->layout);
  }
  return captures;
}

// The calls have one function, and are in the order of their indices.
Value run_as_loop(std::span<const Call> calls, bool reverse, const Value& x) {
  const Round end =
      scan(std::ssize(calls), reverse, {x}, [&](const Value& index, Values arguments) {
        for (const Value& capture : captures_at(calls, index)) arguments.push_back(capture);
        const Values results = hlo::call(calls[0].closure.function, arguments);
        return Round{{results[0]}, {results.begin() + 1, results.end()}};
      });
  for (int64_t i = 0; i < std::ssize(calls); ++i) {
    for (size_t place = 0; place < end.elements.size(); ++place) {
      const Value& stack = end.elements[place];
      Cell& cell = *calls[i].changed[place];
      cell.value = hlo::reshape(hlo::slice(stack, 0, i, i + 1), cell.value.shape());
      cell.value.node->element_of = {stack, i};
    }
  }
  return end.carries[0];
}

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(value_of(tensor));
  return values;
}

Tensors blocks_at(const Tensors& blocked, const Value& index) {
  Tensors blocks;
  for (const Tensor& all : blocked)
    blocks.push_back(tensor_of(hlo::element_at(value_of(all), index)));
  return blocks;
}

// The gradients of the first of `blocked` and of `shared`. Those of the parameters are added to.
Tensors differentiate_blocks(const BlockFunction& function, const Tensors& blocked,
                             const Tensors& shared, const Tensors& parameters, const Tensor& grad) {
  Tensors leaves;
  for (const Tensor& tensor : shared)
    leaves.push_back(tensor.detach().requires_grad_(tensor.requires_grad()));
  Tensors sums;
  for (const Tensors& tensors : {leaves, parameters}) {
    for (const Tensor& tensor : tensors) {
      if (ops::is_trained(tensor)) sums.push_back(ops::gradient_of(tensor));
    }
  }
  const auto set_sums = [&](const Values& values) {
    for (size_t i = 0; i < sums.size(); ++i) cell_of(sums[i]).value = values[i];
  };
  const Round end =
      scan(grad.size(0), false, values_of(sums), [&](const Value& index, const Values& carries) {
        const at::AutoGradMode with_graph(true);
        set_sums(carries);
        const Tensors blocks = blocks_at(blocked, index);
        blocks[0].requires_grad_();
        function(blocks, leaves)[0].backward(blocks_at({grad}, index)[0]);
        Round round{{}, {value_of(blocks[0].grad())}};
        for (const Tensor& sum : sums)
          round.carries.push_back(laid_out(value_of(sum), cell_of(sum).layout));
        return round;
      });
  set_sums(end.carries);
  Tensors grads = {tensor_of(end.elements[0])};
  for (const Tensor& leaf : leaves) grads.push_back(leaf.grad());
  return grads;
}

}  // namespace

Tensor fold(int64_t count, bool reverse, const Tensor& x,
            const std::function<Tensor(int64_t, const Tensor&)>& body) {
  Value carry = value_of(x);
  std::vector<Call> calls;
  const auto run_calls = [&] {
    if (reverse) std::ranges::reverse(calls);
    carry = run_as_loop(std::exchange(calls, {}), reverse, carry);
  };
  for (int64_t turn = 0; turn < count; ++turn) {
    Call call;
    {
      Scope scope;
      Values results = {value_of(
          body(reverse ? count - 1 - turn : turn, tensor_of(scope.parameter(carry.type()))))};
      for (const auto& [serial, cell] : Cell::alive()) {
        if (cell->value.node->scope != scope.id()) continue;
        call.changed.push_back(cell);
        results.push_back(laid_out(cell->value, cell->layout));
      }
      call.closure = scope.close(results);
    }
    if (!calls.empty() && calls[0].closure.function->name != call.closure.function->name)
      run_calls();
    calls.push_back(std::move(call));
  }
  run_calls();
  return tensor_of(carry);
}

Tensors map_blocks(const BlockFunction& function, const Tensors& blocked, const Tensors& shared,
                   const Tensors& parameters) {
  Tensors results;
  {
    const at::NoGradGuard no_graph;
    const Round end =
        scan(blocked[0].size(0), false, {}, [&](const Value& index, const Values& /*carries*/) {
          return Round{{}, values_of(function(blocks_at(blocked, index), shared))};
        });
    for (const Value& stack : end.elements) results.push_back(tensor_of(stack));
  }
  Tensors inputs = shared;
  inputs.insert(inputs.begin(), blocked[0]);
  results[0] = ops::with_backward({results[0]}, inputs, parameters, [=](const Tensors& grads) {
    return differentiate_blocks(function, blocked, shared, parameters, grads[0]);
  })[0];
  return results;
}

}  // namespace hone::backends::xla
