#include "hone/backends/xla/graph.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <unordered_set>

#include "hone/base/error.h"
#include "hone/base/hash.h"

namespace hone::backends::xla {
namespace {

int64_t last_serial = 0;
int64_t open_scope = 0;

std::shared_ptr<Node> new_node(std::vector<Type> types, int64_t scope) {
  return std::make_shared<Node>(++last_serial, scope, std::move(types));
}

const char* element_name(at::ScalarType type) {
  switch (type) {
    case at::kFloat:
      return "f32";
    case at::kBFloat16:
      return "bf16";
    case at::kHalf:
      return "f16";
    case at::kLong:
      return "i64";
    case at::kInt:
      return "i32";
    case at::kChar:
      return "i8";
    case at::kByte:
      return "ui8";
    case at::kBool:
      return "i1";
    default:
      throw Error("XLA has no tensors of {}", c10::toString(type));
  }
}

}  // namespace

std::string Type::text() const {
  return fmt::format("tensor<{}{}{}>", fmt::join(shape, "x"), shape.empty() ? "" : "x",
                     element_name(element));
}

Values record(std::string text, Values operands, std::vector<Type> types,
              std::shared_ptr<const Function> callee) {
  const auto node = new_node(std::move(types), open_scope);
  node->needs_no_array =
      std::ranges::all_of(operands, [](const Value& value) { return value.node->needs_no_array; });
  node->text = std::move(text);
  node->operands = std::move(operands);
  node->callee = std::move(callee);
  Values results;
  for (int index = 0; index < std::ssize(node->types); ++index) results.push_back({node, index});
  return results;
}

Value array_value(Type type, Buffers buffers, Layout layout) {
  const auto node = new_node({std::move(type)}, 0);
  node->buffers = std::move(buffers);
  node->layout = std::move(layout);
  return {node};
}

Value number_value(double number) {
  const auto narrow = static_cast<float>(number);
  if (open_scope != 0) {
    return record(fmt::format("stablehlo.constant dense<0x{:08X}> : tensor<f32>",
                              std::bit_cast<uint32_t>(narrow)),
                  {}, {Type()})[0];
  }
  const auto node = new_node({Type()}, 0);
  node->number = narrow;
  node->needs_no_array = true;
  return {node};
}

std::string joined_types(std::span<const Type> types) {
  std::string text;
  for (const Type& type : types) text += (text.empty() ? "" : ", ") + type.text();
  return text;
}

std::string joined_types(std::span<const Value> values) {
  std::string text;
  for (const Value& value : values) text += (text.empty() ? "" : ", ") + value.type().text();
  return text;
}

std::string operand_list(size_t first, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += fmt::format("{}${}", i > 0 ? ", " : "", first + i);
  return text;
}

Scope::Scope() : id_(++last_serial), outer_(std::exchange(open_scope, id_)) {}

Scope::~Scope() { open_scope = outer_; }

int64_t Scope::current() { return open_scope; }

Outside::Outside() : scope_(std::exchange(open_scope, 0)) {}

Outside::~Outside() { open_scope = scope_; }

Value Scope::parameter(Type type) {
  return parameters_.emplace_back(new_node({std::move(type)}, id_));
}

Scope::Closure Scope::close(const Values& results) const {
  Listing listing(results, id_);
  Closure closure;
  for (const Value& input : listing.inputs()) {
    if (input.node->scope != id_) closure.captures.push_back(input);
  }
  std::vector<std::string> declared;
  for (const Values& values : {parameters_, closure.captures}) {
    for (const Value& value : values) {
      const std::string name = fmt::format("%a{}", declared.size());
      listing.name(value, name);
      declared.push_back(name + ": " + value.type().text());
    }
  }
  const std::string rest = fmt::format("({}) -> ({}) {{\n{}}}\n", fmt::join(declared, ", "),
                                       joined_types(results), listing.text());
  Hasher hasher;
  hasher.add(rest);
  Function function{"@f" + hasher.hex(), {}, {}, listing.callees()};
  function.text = "func.func private " + function.name + rest;
  for (const Value& result : results) function.results.push_back(result.type());
  closure.function = std::make_shared<const Function>(std::move(function));
  return closure;
}

Listing::Listing(const Values& results, int64_t scope) : results_(results) {
  const auto is_own = [&](const Node& node) { return node.scope == scope && !node.text.empty(); };
  std::unordered_set<const Node*> seen;
  const auto reach = [&](const Values& values) {
    for (const Value& value : values) {
      if (is_own(*value.node) && seen.insert(value.node.get()).second)
        operations_.push_back(value.node.get());
    }
  };
  reach(results);
  for (size_t next = 0; next < operations_.size();) reach(operations_[next++]->operands);
  std::ranges::sort(operations_, {}, &Node::serial);

  const auto note_inputs = [&](const Values& values) {
    for (const Value& value : values) {
      if (!is_own(*value.node) && names_.try_emplace({value.node.get(), value.index}).second)
        inputs_.push_back(value);
    }
  };
  for (const Node* node : operations_) {
    note_inputs(node->operands);
    if (node->callee) callees_.push_back(node->callee);
  }
  note_inputs(results);
}

void Listing::name(const Value& input, std::string name) {
  names_[{input.node.get(), input.index}] = std::move(name);
}

std::string Listing::text() {
  std::string text;
  for (size_t number = 0; const Node* node : operations_) {
    const int results = static_cast<int>(node->types.size());
    for (int i = 0; i < results; ++i)
      names_[{node, i}] =
          results == 1 ? fmt::format("%{}", number) : fmt::format("%{}#{}", number, i);
    text += results == 1 ? fmt::format("  %{} = ", number)
                         : fmt::format("  %{}:{} = ", number, results);
    ++number;
    const char* end = node->text.data() + node->text.size();
    for (const char* next = node->text.data(); next < end;) {
      const char* mark = std::find(next, end, '$');
      text.append(next, mark);
      if (mark == end) break;
      size_t operand = 0;
      next = std::from_chars(mark + 1, end, operand).ptr;
      text += name_of(node->operands[operand]);
    }
    text += '\n';
  }
  std::vector<std::string> names;
  for (const Value& result : results_) names.push_back(name_of(result));
  return text + fmt::format("  return {} : {}\n", fmt::join(names, ", "), joined_types(results_));
}

}  // namespace hone::backends::xla
