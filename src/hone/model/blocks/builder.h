#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hone/config/model.h"
#include "hone/model/architecture.h"
#include "hone/model/parameter.h"
#include "hone/ops/elementwise.h"
#include "hone/ops/linear.h"

namespace hone::model {

struct WeightRequest {
  std::string name;
  std::vector<int64_t> shape;
  Role role = Role::kLinear;
  double deviation = 0;  // Of a tensor that starts at random.
  double fill = 0;       // Of a vector that starts afresh.
  Initializer::Distribution distribution = Initializer::Distribution::kNormal;
  double cut = 0;
};

using WeightSource = std::function<Tensor(const WeightRequest&)>;

// Asks a source for each module's tensors. Vectors become fp32; matrices stay as they are stored.
class Builder {
 public:
  Builder(const Architecture& architecture, const WeightSource& weights,
          const std::optional<config::Quantize>& quantize)
      : architecture_(architecture), weights_(weights), quantize_(quantize) {}

  const Architecture& architecture() const { return architecture_; }

  // [rows, width], which is the hidden size unless it is given.
  Tensor table(const std::string& name, int64_t rows, Role role, int64_t width = 0) const;
  // Empty if `name` is.
  ops::Norm norm(const std::string& prefix, const std::string& name, int64_t size) const;
  ops::Linear linear(const std::string& name, Matrix kind, int64_t in, int64_t out,
                     bool has_bias) const;
  Tensor vector(const std::string& name, int64_t size, Role role, double fill = 0) const;
  // Any other small tensor.
  Tensor floats(const WeightRequest& request) const { return weights_(request).to(at::kFloat); }
  // [channels, 1, taps]
  Tensor filter(const std::string& name, int64_t channels) const;

 private:
  Tensor matrix(WeightRequest request, Matrix kind, int64_t in, int64_t out) const;

  const Architecture& architecture_;
  const WeightSource& weights_;
  const std::optional<config::Quantize>& quantize_;
};

// Updates what DoRA knows of the layer's weight.
void measure_rows(ops::Linear& layer);
void quantize_layer(ops::Linear& layer, const config::Quantize& quantize);

}  // namespace hone::model
