#include "hone/config/node.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "hone/base/error.h"
#include "hone/base/strings.h"

namespace hone::config {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Allows what YAML does and from_chars does not: +5 and 10_000.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string digits;
  for (const char c : text) {
    if (c != '_' || digits.empty() || !is_digit(digits.back())) digits += c;
  }
  T value{};
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, value);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

bool holds_indices(const Node& node) {
  return node.is_map() && !node.children.empty() &&
         std::ranges::all_of(node.children, [](const Node& child) {
           return parse_number<size_t>(child.key).has_value();
         });
}

Json guess_scalar(const Node& node) {
  if (node.is_string) return node.text;
  const std::string word = lowercase(node.text);
  if (word == "true" || word == "false") return word == "true";
  if (const auto integer = parse_number<int64_t>(node.text)) return *integer;
  if (const auto number = node.to_number()) return *number;
  return node.text;
}

Node node_of(const Json& value, const std::string& origin) {
  Node node;
  if (value.is_structured()) {
    node.form = value.is_object() ? Node::Form::kMap : Node::Form::kList;
    for (const auto& [key, child] : value.items()) {
      node.add(node.is_map() ? key : "", node_of(child, origin));
    }
  } else if (value.is_string()) {
    node = string_node(value.get<std::string>());
  } else if (value.is_number_float()) {
    node = number_node(value.get<double>());
  } else if (!value.is_null()) {
    node = {Node::Form::kScalar, dump_json(value)};
  }
  node.origin = origin;
  return node;
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  const auto child = std::ranges::find(children, name, &Node::key);
  return is_map() && child != children.end() ? &*child : nullptr;
}

Node* Node::find(std::string_view name) {
  return const_cast<Node*>(std::as_const(*this).find(name));
}

void Node::add(std::string name, Node child) {
  child.key = std::move(name);
  children.push_back(std::move(child));
}

std::optional<bool> Node::to_bool() const {
  const std::string word = lowercase(text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<int64_t> Node::to_integer() const {
  if (const auto integer = parse_number<int64_t>(text)) return integer;
  const auto number = to_number();  // 1e4 steps.
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*number);
}

std::optional<double> Node::to_number() const {
  const auto number = parse_number<double>(text);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

void Node::merge(Node stronger) {
  if (is_list() && holds_indices(stronger)) {
    for (Node& item : stronger.children) {
      const size_t index = *parse_number<size_t>(item.key);
      if (index >= children.size()) {
        item.refuse(join_keys(key, item.key),
                    fmt::format("the list has {} items, counted from 0", children.size()));
      }
      children[index].merge(std::move(item));
    }
    strength = stronger.strength;
  } else if (is_map() && stronger.is_map()) {
    for (Node& child : stronger.children) {
      Node* old = find(child.key);
      old != nullptr ? old->merge(std::move(child)) : children.push_back(std::move(child));
    }
    strength = stronger.strength;
  } else {
    stronger.key = key;
    if (stronger.is_map() && !is_null()) stronger.replaced = {*this};
    *this = std::move(stronger);
  }
}

void Node::refuse(std::string_view path, std::string_view problem) const {
  throw InputError("{}{}{:.200}{}{}", origin, origin.empty() ? "" : ": ", path,
                   path.empty() ? "" : ": ", problem);
}

Node string_node(std::string text) { return {Node::Form::kScalar, std::move(text), true}; }

Node number_node(double number) {
  // YAML 1.1, and so PyYAML, takes 1e-05 for a string unless it has a point.
  std::string text = fmt::format("{}", number);
  if (text.find('.') == std::string::npos) text.insert(std::min(text.find('e'), text.size()), ".0");
  return {Node::Form::kScalar, text};
}

std::string join_keys(std::string_view prefix, std::string_view key) {
  return fmt::format("{}{}{}", prefix, prefix.empty() || key.empty() ? "" : ".", key);
}

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  for (size_t end = text.find(separator); end != std::string::npos; end = text.find(separator)) {
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  parts.emplace_back(text);
  return parts;
}

Json json_of(const Node& node) {
  if (node.is_null()) return nullptr;
  if (node.is_scalar()) return guess_scalar(node);
  Json value = node.is_map() ? Json::object() : Json::array();
  for (const Node& child : node.children) {
    (node.is_map() ? value[child.key] : value.emplace_back()) = json_of(child);
  }
  return value;
}

std::string json_text_of(const Node& node) { return dump_json(json_of(node)); }

Node parse_json_node(std::string_view text, const std::string& origin) {
  return node_of(parse_json(text, origin), origin);
}

}  // namespace hone::config
