#include <algorithm>

#include "hone/backends/xla/backend.h"
#include "hone/backends/xla/hlo.h"

namespace hone::backends::xla {
namespace {

// Whether the tuples, together, are all the elements of one stack in each place.
bool fill_stacks(std::span<const Tensors* const> tuples) {
  const Tensors& first = *tuples[0];
  const std::shared_ptr<Cell>& stack = cell_of(first[0]).stack;
  if (!stack || stack->value.shape()[0] != std::ssize(tuples)) return false;
  return std::ranges::all_of(tuples, [&](const Tensors* tuple) {
    return std::ranges::equal(*tuple, first, [&](const Tensor& own, const Tensor& like) {
      const Cell& cell = cell_of(own);
      return cell.stack && cell.stack == cell_of(like).stack &&
             cell.place == cell_of(tuple->front()).place;
    });
  });
}

}  // namespace

void Xla::stack(const Tensors& by_layer) const {
  if (by_layer.size() < 2) return;
  Shape shape = by_layer[0].sizes().vec();
  shape.insert(shape.begin(), 1);
  Values elements;
  for (const Tensor& tensor : by_layer) elements.push_back(hlo::reshape(value_of(tensor), shape));
  Layout layout = cell_of(by_layer[0]).layout;
  if (!layout.empty()) layout.insert(layout.begin(), 0);
  const auto all = std::make_shared<Cell>(hlo::concatenate(elements, 0), std::move(layout));
  for (int64_t place = 0; const Tensor& tensor : by_layer) {
    Cell& cell = cell_of(tensor);
    cell.stack = all;
    cell.place = place++;
    cell.value = {};
  }
}

std::vector<Tensors> Xla::coalesce(std::vector<Tensors> tuples) const {
  std::map<const Cell*, std::vector<const Tensors*>> by_stack;
  for (const Tensors& tuple : tuples) by_stack[cell_of(tuple[0]).stack.get()].push_back(&tuple);
  std::erase_if(by_stack, [](const auto& entry) { return !fill_stacks(entry.second); });
  std::vector<Tensors> fewer;
  for (const Tensors& tuple : tuples) {
    const Cell& first = cell_of(tuple[0]);
    if (!by_stack.contains(first.stack.get())) {
      fewer.push_back(tuple);
    } else if (first.place == 0) {
      Tensors& stacks = fewer.emplace_back();
      for (const Tensor& tensor : tuple)
        stacks.push_back(tensor_of(cell_of(tensor).stack, tensor.scalar_type()));
    }
  }
  return fewer;
}

}  // namespace hone::backends::xla
