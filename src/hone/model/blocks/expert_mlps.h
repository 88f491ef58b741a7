#pragma once

#include "hone/model/blocks/builder.h"
#include "hone/model/blocks/module.h"

namespace hone::model {

// What experts are given. A row is a token at one of its experts, and rows are sorted by expert.
struct RoutedRows {
  ops::Context context;            // Its noise has a key for each row.
  Tensor x;                        // [rows, hidden]
  std::function<Tensor()> remake;  // Makes x again.
  Tensor gates;                    // [rows, 1]
  Tensor experts;                  // [rows] of int64. Only experts with biases need it.
  Tensor counts;                   // As in ops::Routes, from the expert `first` on.
  int64_t first = 0;
};

// The gated MLPs among which a layer's router chooses.
class ExpertMlps {
 public:
  ExpertMlps(const Builder& make, const LayerSpec& layer);

  void list(const LayerSpec& layer, Modules& modules);

  // [rows, hidden]: each row's output times its gate, without down_bias(). Under tp, the ranks'
  // results add up to that. With `is_unread`, it only starts a backward pass.
  Tensor forward(const RoutedRows& rows, bool is_unread) const;

  int64_t size() const { return std::ssize(down_); }
  // [experts, hidden], or undefined.
  const Tensor& down_bias() const { return down_bias_; }
  // Null unless each tp rank has a slice of every expert.
  const ops::TpGroup* tp_group() const { return down_[0].shard ? down_[0].shard->group : nullptr; }
  // Those that forward() may train. Some are undefined.
  Tensors tensors() const;
  bool has_adapters() const;
  ExpertMlps without_adapters() const;

 private:
  std::function<Tensor()> activator(const ops::Context& context, const Tensor& wide) const;

  ExpertStyle style_;
  ops::Activation activation_;
  // One for each expert, so that adapters, quantising and sharding treat them like any other layer.
  std::vector<ops::Linear> gate_up_, down_;
  Tensor gate_up_bias_, down_bias_;  // [experts, outputs], or undefined.
};

}  // namespace hone::model
