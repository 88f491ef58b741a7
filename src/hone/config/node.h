#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hone/base/json.h"

namespace hone::config {

inline constexpr int kMaxDepth = 32;

// A YAML value as it was written. A scalar stays text until a key gives it a type.
struct Node {
  enum class Form { kNull, kScalar, kList, kMap };

  Form form = Form::kNull;
  std::string text;
  bool is_string = false;  // Quoted, so that 1.0 is not a number to a reader that guesses.
  std::string key;         // Its name in the map that holds it.
  std::vector<Node> children;
  std::vector<Node> replaced;  // For a map: the lone value, if any, that a weaker layer gave.
  std::string origin;          // "file:line", "command line" or a variable's name.
  int strength = 0;

  bool is_null() const { return form == Form::kNull; }
  bool is_scalar() const { return form == Form::kScalar; }
  bool is_list() const { return form == Form::kList; }
  bool is_map() const { return form == Form::kMap; }

  const Node* find(std::string_view name) const;
  Node* find(std::string_view name);
  void add(std::string name, Node child);

  std::optional<bool> to_bool() const;
  std::optional<int64_t> to_integer() const;
  std::optional<double> to_number() const;  // Finite ones only.

  // Maps merge key by key, and {0: x} reaches into a list. Any other value is replaced.
  void merge(Node stronger);

  // Throws the InputError "origin: path: problem".
  [[noreturn]] void refuse(std::string_view path, std::string_view problem) const;
};

Node string_node(std::string text);
Node number_node(double number);

std::string join_keys(std::string_view prefix, std::string_view key);
std::vector<std::string> split(std::string_view text, std::string_view separator);

// Unquoted scalars become numbers and booleans as in YAML 1.2.
Json json_of(const Node& node);
std::string json_text_of(const Node& node);
Node parse_json_node(std::string_view text, const std::string& origin);

}  // namespace hone::config
