#include "hone/backends/xla/program.h"

#include <fmt/ranges.h>

#include "hone/base/error.h"

namespace hone::backends::xla {
namespace {

void add_functions(std::span<const std::shared_ptr<const Function>> functions,
                   std::set<std::string>& added, std::string& text) {
  for (const auto& function : functions) {
    if (!added.insert(function->name).second) continue;
    text += function->text;
    add_functions(function->callees, added, text);
  }
}

}  // namespace

Program::Program(const DeviceMesh& mesh, std::span<Cell* const> outputs,
                 const std::set<const Node*>& kept)
    : mesh_(mesh) {
  Values results;
  std::vector<std::string> result_types;
  std::map<const Node*, size_t> heirs;
  for (const Cell* cell : outputs) {
    const auto old = cell->array.lock();
    if (old && !kept.contains(old.get()) && old->layout == cell->layout)
      heirs.emplace(old.get(), results.size());
    results.push_back(cell->value);
    result_types.push_back(declared(cell->value.type(), cell->layout));
  }
  Listing listing(results, 0);
  std::vector<std::string> parameters;
  Values numbers;
  for (const Value& input : listing.inputs()) {
    const Node& node = *input.node;
    require(node.is_array() || node.number, "on XLA, a tensor has outlived the loop that made it");
    if (node.number) {
      numbers.push_back(input);
      continue;
    }
    const auto heir = heirs.find(&node);
    const std::string name = fmt::format("%a{}", parameters.size());
    listing.name(input, name);
    parameters.push_back(
        name + ": " +
        declared(input.type(), node.layout,
                 heir != heirs.end() ? std::optional(heir->second) : std::nullopt));
    arguments.push_back(input);
  }
  const std::string prologue = take_numbers(numbers, listing, parameters);
  text = fmt::format(
      "module @hone attributes {{mhlo.num_partitions = {} : i32, mhlo.num_replicas = 1 : i32}} "
      "{{\n{}\n"
      "func.func public @main({}) -> ({}) {{\n{}{}}}\n",
      mesh.size(), mesh.size() > 1 ? mesh.declaration() : "", fmt::join(parameters, ", "),
      fmt::join(result_types, ", "), prologue, listing.text());
  std::set<std::string> added;
  add_functions(listing.callees(), added, text);
  text += "}\n";
}

std::string Program::declared(const Type& type, const Layout& layout,
                              std::optional<size_t> heir) const {
  std::vector<std::string> attributes;
  if (mesh_.size() > 1)
    attributes.push_back("sdy.sharding = #sdy.sharding" + mesh_.text(layout, type.shape.size()));
  if (heir) attributes.push_back(fmt::format("tf.aliasing_output = {} : i32", *heir));
  return fmt::format("{} {{{}}}", type.text(), fmt::join(attributes, ", "));
}

// They are one argument, so that a new learning rate needs no new program.
std::string Program::take_numbers(const Values& numbers, Listing& listing,
                                  std::vector<std::string>& parameters) {
  if (numbers.empty()) return {};
  const Type all{at::kFloat, {std::ssize(numbers)}};
  parameters.push_back("%numbers: " + declared(all, {}));
  std::string lines;
  for (const Value& number : numbers) {
    const size_t i = last_argument.size();
    lines += fmt::format(
        "  %s{0} = stablehlo.slice %numbers [{0}:{1}] : ({2}) -> tensor<1xf32>\n"
        "  %n{0} = stablehlo.reshape %s{0} : (tensor<1xf32>) -> tensor<f32>\n",
        i, i + 1, all.text());
    listing.name(number, fmt::format("%n{}", i));
    last_argument.push_back(*number.node->number);
  }
  return lines;
}

}  // namespace hone::backends::xla
