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

  int64_t serial;
  Value value;
  Layout layout;              // In which it is kept between programs.
  std::weak_ptr<Node> array;  // Its last one, whose memory the next may take over.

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
Tensor view_of(const Tensor& base, const Value& value);
void assign(const Tensor& tensor, const Value& value);

}  // namespace hone::backends::xla
