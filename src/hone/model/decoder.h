#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "hone/data/batch.h"
#include "hone/model/architecture.h"
#include "hone/model/parameter.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/linear.h"

namespace hone::model {

struct WeightRequest {
  std::string name;
  std::vector<int64_t> shape;
  Role role = Role::kLinear;
  double deviation = 0;  // Of a matrix that starts at random.
};

using WeightSource = std::function<Tensor(const WeightRequest&)>;

// Takes a layer's keys and values for the new tokens, and gives those of all tokens so far.
using Remember = std::function<Tensors(int64_t layer, const Tensor& keys, const Tensor& values)>;

struct ForwardOptions {
  double dropout = 0;
  int64_t recomputed_layers = 0;  // This many keep no activations for the backward pass.
  Remember remember;              // If set, the batch's segments cover the earlier tokens too.
};

struct NamedLinear {
  std::string name;
  ops::Linear* layer;
};

// Every family's transformer. Training and generation run the same one.
class Decoder {
 public:
  Decoder(Architecture architecture, const WeightSource& weights);

  const Architecture& architecture() const { return architecture_; }

  // In the order of the forward pass; a tied head is not listed again. The tensors are shared with
  // the decoder.
  std::vector<Parameter> parameters() const;
  std::vector<Parameter> trained_parameters() const;

  // The head comes last.
  std::vector<NamedLinear> linears();
  const ops::Linear& head() const { return head_; }

  // Gives a tied head a matrix of its own.
  void untie_head();

  // The normalised output at each of the batch's scored tokens, to which head() applies.
  Tensor forward(const ops::Context& context, const data::Batch& batch,
                 const ForwardOptions& options = {}) const;

 private:
  struct Layer {
    ops::Norm attention_norm;
    std::vector<ops::Linear> attention_in;
    ops::Linear attention_out;
    ops::Norm mlp_norm;
    std::vector<ops::Linear> mlp_in;
    ops::Linear mlp_out;

    Tensors parameters() const;
  };
  class Pass;

  std::string layer_prefix(size_t index) const;

  Architecture architecture_;
  Tensor tokens_;
  Tensor positions_;
  std::vector<Layer> layers_;
  ops::Norm final_norm_;
  ops::Linear head_;
};

}  // namespace hone::model
