#include "hone/launch/kubernetes/manifest_text.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "hone/config/yaml.h"

namespace hone::launch {
namespace {

std::string quoted_if_needed(const std::string& text) {
  return config::flow_yaml(config::string_node(text));
}

// Plain ASCII lines, which a | block gives back exactly.
bool suits_a_block(const std::string& text) {
  return text.size() > 1 && text[0] > ' ' && text.back() == '\n' && !text.ends_with("\n\n") &&
         text.find(" \n") == std::string::npos &&
         std::ranges::all_of(text, [](char c) { return c == '\n' || (c >= ' ' && c <= '~'); });
}

void write_entries(const Json& value, const std::string& indent, bool is_line_begun,
                   std::string& out);

// What follows "key:" or "-".
void write_value(const Json& value, const std::string& indent, bool is_item, std::string& out) {
  if (value.is_structured() && !value.empty()) {
    out += is_item ? ' ' : '\n';
    write_entries(value, value.is_array() && !is_item ? indent : indent + "  ", is_item, out);
  } else if (!value.is_string()) {
    out += " " + dump_json(value) + "\n";
  } else if (const auto& text = value.get_ref<const std::string&>(); !suits_a_block(text)) {
    out += " " + quoted_if_needed(text) + "\n";
  } else {
    out += " |\n";
    for (const std::string& line : config::split(text.substr(0, text.size() - 1), "\n")) {
      if (!line.empty()) out.append(indent).append("  ").append(line);
      out += '\n';
    }
  }
}

void write_entries(const Json& value, const std::string& indent, bool is_line_begun,
                   std::string& out) {
  for (const auto& [key, child] : value.items()) {
    if (!std::exchange(is_line_begun, false)) out += indent;
    out += value.is_array() ? "-" : quoted_if_needed(key) + ":";
    write_value(child, indent, value.is_array(), out);
  }
}

}  // namespace

std::string manifest_text(const Json& document) {
  std::string out;
  write_entries(document, "", false, out);
  return out;
}

std::string manifests_text(std::span<const Json> documents) {
  std::string out;
  for (const Json& document : documents) {
    out += (out.empty() ? "" : "---\n") + manifest_text(document);
  }
  return out;
}

}  // namespace hone::launch
