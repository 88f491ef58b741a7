#pragma once

#include <map>

#include "hone/backends/xla/graph.h"

// Tensors on the XLA device. They have no storage: each names a value of the graph, and an
// operation in place gives it another. Only the thread that trains may touch them.
namespace hone::backends::xla {

inline const at::Device kDevice(at::kXLA, 0);

// What a tensor and its detached copies share.
struct Cell {
  Cell(Value first, Layout stored_as);
  Cell(const Cell&) = delete;
  Cell& operator=(const Cell&) = delete;
  ~Cell();

  // In the order in which they were made.
  static const std::map<int64_t, Cell*>& alive();

  const Value& read();
  void write(const Value& next);
  int64_t changes() const { return writes + (stack ? stack->writes : 0); }

  int64_t serial;
  Value value;                // Of an element of a stack, the last that was read, if any.
  Layout layout;              // In which it is kept between programs.
  std::weak_ptr<Node> array;  // Its last one, whose memory the next may take over.

  // Like tensors of all layers are kept as one array, so that a program's size and its number of
  // arguments do not grow with the layers.
  std::shared_ptr<Cell> stack;
  int64_t place = 0;

  // A view is a copy here, so it may be neither written nor read after its base is.
  int64_t writes = 0;
  bool is_view = false;
  std::weak_ptr<const Cell> base;
  int64_t writes_of_base = 0;
};

Cell& cell_of(const Tensor& tensor);
const Value& value_of(const Tensor& tensor);

// `type` may be fp64 for a value in fp32.
Tensor tensor_of(const Value& value, std::optional<at::ScalarType> type = {}, Layout layout = {});
Tensor tensor_of(std::shared_ptr<Cell> cell, at::ScalarType type);
Tensor view_of(const Tensor& base, const Value& value);
void assign(const Tensor& tensor, const Value& value);

}  // namespace hone::backends::xla
