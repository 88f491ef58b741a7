#include "hone/backends/xla/loops.h"

#include <algorithm>

#include "hone/backends/xla/hlo.h"
#include "hone/backends/xla/runtime.h"

namespace hone::backends::xla {
namespace {

using ValueBody = std::function<Values(const Value& i, const Values& carries)>;

Value integer(int64_t number) { return hlo::constant(number, {at::kInt}); }

// Results beyond the carries go into stacks of `count`.
Values trace_loop(const Value& begin, const Value& end, int64_t count, const Values& carries,
                  const ValueBody& body, bool reverse = false) {
  std::vector<Type> stacks;
  Scope::Closure closure;
  {
    Scope scope;
    Value i = scope.parameter({at::kInt});
    if (reverse) i = hlo::op("stablehlo.subtract", {integer(count - 1), i}, {at::kInt});
    Values inner;
    for (const Value& carry : carries) inner.push_back(scope.parameter(carry.type()));
    Values results = body(i, inner);
    for (Value& element : std::span(results).subspan(carries.size())) {
      Type& stack = stacks.emplace_back(element.type());
      stack.shape.insert(stack.shape.begin(), count);
      element = hlo::with_element(scope.parameter(stack), i, element);
    }
    closure = scope.close(results);
  }
  Values starts = carries;
  for (const Type& stack : stacks) starts.push_back(hlo::constant(0, stack));
  return hlo::repeat(begin, end, closure, starts);
}

Values values_of(const Tensors& tensors) {
  Values values;
  for (const Tensor& tensor : tensors) values.push_back(value_of(tensor));
  return values;
}

Tensors tensors_of(const Values& values) {
  Tensors tensors;
  for (const Value& value : values) tensors.push_back(tensor_of(value));
  return tensors;
}

ValueBody on_values(const LoopBody& body) {
  return [&body](const Value& i, const Values& carries) {
    return values_of(body(tensor_of(i), tensors_of(carries)));
  };
}

Value laid_out(const Value& value, const Layout& layout) {
  return layout.empty() ? value : Runtime::get().constrain(value, layout);
}

// Where a value lies in a stack. If that stack is a cell's, the cell stands for it.
struct Element {
  Cell* cell = nullptr;
  Value stack;
  int64_t place = 0;

  bool follows(const Element& first, int64_t distance) const {
    return (cell != nullptr || stack.node) && cell == first.cell && stack == first.stack &&
           place == first.place + distance;
  }
};

// One call of fold()'s body, as a function from x to the next x and the cells' new values.
struct Call {
  Scope::Closure closure;
  std::vector<Element> sources;  // Of the captures.
  std::vector<Cell*> changed;
  std::vector<Element> targets;  // Of those cells.
};

Call trace_call(const std::function<Tensor(const Tensor&)>& body, const Type& type) {
  Call call;
  Scope scope;
  Values results = {value_of(body(tensor_of(scope.parameter(type))))};
  std::vector<Cell*> stacks;
  for (const auto& [serial, cell] : Cell::alive()) {
    if (cell->stack && cell->place == 0) stacks.push_back(cell->stack.get());
    if (!cell->value.node || cell->value.node->scope != scope.id()) continue;
    call.changed.push_back(cell);
    call.targets.push_back({cell->stack.get(), {}, cell->place});
    results.push_back(laid_out(cell->value, cell->layout));
  }
  call.closure = scope.close(results);
  for (const Value& capture : call.closure.captures) {
    Element& source = call.sources.emplace_back();
    if (!capture.node->element_of) continue;
    const auto& [stack, place] = *capture.node->element_of;
    const auto cell = std::ranges::find(stacks, stack, &Cell::value);
    source = cell != stacks.end() ? Element{*cell, {}, place} : Element{nullptr, stack, place};
  }
  return call;
}

// Calls of one function, in the order of their indices, as a loop.
class CallLoop {
 public:
  explicit CallLoop(std::span<const Call> calls) : calls_(calls), first_(calls[0]) {
    for (size_t place = 0; place < first_.changed.size(); ++place)
      (is_in_order(&Call::targets, place) ? in_place_ : stacked_).push_back(place);
  }

  Value run(const Value& x, bool reverse) const {
    Values carries = {x};
    for (const size_t place : in_place_) carries.push_back(first_.targets[place].cell->value);
    const int64_t count = std::ssize(calls_);
    const Values ends = trace_loop(integer(0), integer(count), count, carries,
                                   std::bind_front(&CallLoop::round, this), reverse);
    const Value* end = &ends[1];
    for (const size_t place : in_place_) {
      first_.targets[place].cell->value = *end++;
      for (const Call& call : calls_) call.changed[place]->value = {};
    }
    for (const size_t place : stacked_) hand_out(*end++, place);
    return ends[0];
  }

 private:
  bool is_in_order(std::vector<Element> Call::* elements, size_t place) const {
    for (int64_t i = 0; i < std::ssize(calls_); ++i) {
      if (!(calls_[i].*elements)[place].follows((first_.*elements)[place], i)) return false;
    }
    return true;
  }

  static Value index_in(const Element& first, const Value& i) {
    return first.place == 0 ? i : hlo::op("stablehlo.add", {i, integer(first.place)}, {at::kInt});
  }

  // A stack that the loop changes is read from the carries, so that XLA need not copy it.
  Value read(const Element& first, const Value& i, const Values& carries) const {
    if (first.cell == nullptr) return hlo::element_at(first.stack, index_in(first, i));
    Value stack = first.cell->value;
    for (size_t carry = 1; const size_t place : in_place_) {
      if (first_.targets[place].cell == first.cell) stack = carries[carry];
      ++carry;
    }
    const Layout& layout = first.cell->layout;
    return laid_out(hlo::element_at(stack, index_in(first, i)),
                    {layout.begin() + (layout.empty() ? 0 : 1), layout.end()});
  }

  Values captures_at(const Value& i, const Values& carries) const {
    Values captures = first_.closure.captures;
    std::vector<size_t> places;
    std::vector<Values> choices(calls_.size());
    for (size_t place = 0; place < captures.size(); ++place) {
      const auto is_same = [&](const Call& call) {
        return call.closure.captures[place] == captures[place];
      };
      if (is_in_order(&Call::sources, place)) {
        captures[place] = read(first_.sources[place], i, carries);
      } else if (!std::ranges::all_of(calls_, is_same)) {
        places.push_back(place);
        for (size_t call = 0; call < calls_.size(); ++call)
          choices[call].push_back(calls_[call].closure.captures[place]);
      }
    }
    if (places.empty()) return captures;
    for (size_t next = 0; const Value& chosen : hlo::choose(i, choices)) {
      Value& capture = captures[places[next++]];
      capture = laid_out(chosen, capture.node->layout);
    }
    return captures;
  }

  Values round(const Value& i, const Values& carries) const {
    Values arguments = captures_at(i, carries);
    arguments.insert(arguments.begin(), carries[0]);
    const Values results = hlo::call(first_.closure.function, arguments);
    Values next = {results[0]};
    for (const size_t place : in_place_) {
      const Element& target = first_.targets[place];
      next.push_back(
          laid_out(hlo::with_element(carries[next.size()], index_in(target, i), results[place + 1]),
                   target.cell->layout));
    }
    for (const size_t place : stacked_) next.push_back(results[place + 1]);
    return next;
  }

  void hand_out(const Value& stack, size_t place) const {
    for (int64_t i = 0; i < std::ssize(calls_); ++i) {
      Cell& cell = *calls_[i].changed[place];
      const Value element = hlo::reshape(hlo::slice(stack, 0, i, i + 1), cell.value.shape());
      element.node->element_of = {stack, i};
      cell.write(element);
    }
  }

  std::span<const Call> calls_;
  const Call& first_;
  // Places among the changed cells: those that are neighbours in a stack, and the others.
  std::vector<size_t> in_place_;
  std::vector<size_t> stacked_;
};

}  // namespace

Tensors loop(const Tensor& begin, const Tensor& end, const Tensors& carries, const LoopBody& body) {
  return tensors_of(
      trace_loop(value_of(begin), value_of(end), 0, values_of(carries), on_values(body)));
}

Tensors scan(int64_t count, const Tensors& carries, const LoopBody& body, const Tensor& end) {
  return tensors_of(trace_loop(integer(0), end.defined() ? value_of(end) : integer(count), count,
                               values_of(carries), on_values(body)));
}

Tensor element_at(const Tensor& stack, const Tensor& i) {
  return tensor_of(hlo::element_at(value_of(stack), value_of(i)));
}

Tensor with_element(const Tensor& stack, const Tensor& i, const Tensor& element) {
  return tensor_of(hlo::with_element(value_of(stack), value_of(i), value_of(element)));
}

Tensor fold(int64_t count, bool reverse, const Tensor& x,
            const std::function<Tensor(int64_t, const Tensor&)>& body) {
  Value carry = value_of(x);
  std::vector<Call> calls;
  const auto run_calls = [&] {
    if (reverse) std::ranges::reverse(calls);
    carry = CallLoop(calls).run(carry, reverse);
    calls.clear();
  };
  for (int64_t turn = 0; turn < count; ++turn) {
    Call call = trace_call(std::bind_front(body, reverse ? count - 1 - turn : turn), carry.type());
    if (!calls.empty() && calls[0].closure.function->name != call.closure.function->name)
      run_calls();
    calls.push_back(std::move(call));
  }
  run_calls();
  return tensor_of(carry);
}

}  // namespace hone::backends::xla
