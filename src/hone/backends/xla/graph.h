#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "hone/backends/xla/client.h"
#include "hone/backends/xla/layout.h"

// StableHLO operations that have been recorded and not yet run.
namespace hone::backends::xla {

using Shape = std::vector<int64_t>;

struct Type {
  at::ScalarType element = at::kFloat;
  Shape shape;

  std::string text() const;  // tensor<2x3xf32>
  int64_t rank() const { return std::ssize(shape); }
};

// TPUs have no fp64, so it is computed and stored as fp32.
inline at::ScalarType stored_type(at::ScalarType type) {
  return type == at::kDouble ? at::kFloat : type;
}

struct Node;

struct Value {
  std::shared_ptr<Node> node;
  int index = 0;  // Among the node's results.

  const Type& type() const;
  const Shape& shape() const { return type().shape; }
  bool operator==(const Value&) const = default;
};

using Values = std::vector<Value>;

// A private function of the module, named by the hash of its text.
struct Function {
  std::string name;
  std::string text;
  std::vector<Type> results;
  std::vector<std::shared_ptr<const Function>> callees;
};

struct Node {
  int64_t serial = 0;  // Operands have lower ones.
  int64_t scope = 0;   // Of the function in which it was recorded; 0 outside any.
  std::vector<Type> types;

  // An operation: its text, in which $0 stands for the first operand.
  std::string text;
  Values operands;
  std::shared_ptr<const Function> callee;

  // Or else an array on the devices,
  Buffers buffers;
  Layout layout;
  // or a number that may differ from one run of a program to the next,
  std::optional<float> number;
  // or, with none of these, a parameter of a function.

  bool needs_no_array = false;
  // If it is one element of a stack: that stack, and its place there.
  std::optional<std::pair<Value, int64_t>> element_of;

  bool is_array() const { return !buffers.empty(); }
};

inline const Type& Value::type() const { return node->types[index]; }

// While one lives, what is recorded belongs to a function.
class Scope {
 public:
  Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

  static int64_t current();
  int64_t id() const { return id_; }
  Value parameter(Type type);

  struct Closure {
    std::shared_ptr<const Function> function;
    Values captures;  // What it uses from outside. They follow its parameters.
  };
  Closure close(const Values& results) const;

 private:
  int64_t id_;
  int64_t outer_;
  Values parameters_;
};

// While one lives, what is recorded belongs to no function.
class Outside {
 public:
  Outside();
  Outside(const Outside&) = delete;
  Outside& operator=(const Outside&) = delete;
  ~Outside();

 private:
  int64_t scope_;
};

Values record(std::string text, Values operands, std::vector<Type> types,
              std::shared_ptr<const Function> callee = {});
Value array_value(Type type, Buffers buffers, Layout layout);
// One fp32 number. Within a function it is part of the text, and outside any it is an argument.
Value number_value(double number);

std::string joined_types(std::span<const Value> values);
std::string joined_types(std::span<const Type> types);
// "$first, $first + 1, ..."
std::string operand_list(size_t first, size_t count);

// The text of the operations between some values and what they are computed from.
class Listing {
 public:
  // It goes back from `results` through the operations of `scope`.
  Listing(const Values& results, int64_t scope);

  // In the order of their first use.
  const Values& inputs() const { return inputs_; }
  const std::vector<std::shared_ptr<const Function>>& callees() const { return callees_; }

  void name(const Value& input, std::string name);
  // Once each input has a name. It ends with the return.
  std::string text();

 private:
  const std::string& name_of(const Value& value) const {
    return names_.at({value.node.get(), value.index});
  }

  const Values& results_;
  std::vector<const Node*> operations_;
  Values inputs_;
  std::vector<std::shared_ptr<const Function>> callees_;
  std::map<std::pair<const Node*, int>, std::string> names_;
};

}  // namespace hone::backends::xla
