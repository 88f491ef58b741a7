#include "hone/model/blocks/short_convolution.h"

#include "hone/model/blocks/recurrent.h"

namespace hone::model {

ShortConvolution::ShortConvolution(const Builder& make, const LayerSpec& layer) {
  const Architecture& a = layer.a;
  const std::string own = layer.prefix + "conv.";
  const int64_t width = a.hidden_size;
  in_ = make.linear(own + "in_proj", Matrix::kKeyValue, width, 3 * width, a.convolution_bias);
  filter_ = make.filter(own + "conv", width);
  if (a.convolution_bias) bias_ = make.vector(own + "conv.bias", width, Role::kBias);
  out_ = make.linear(own + "out_proj", Matrix::kAttentionOut, width, width, a.convolution_bias);
}

void ShortConvolution::list(const LayerSpec& layer, Modules& modules) {
  const std::string own = layer.prefix + "conv.";
  modules.insert(modules.end(), {{own + "in_proj", &in_},
                                 lone_tensor(own + "conv.weight", filter_, Role::kFilter),
                                 lone_tensor(own + "conv.bias", bias_, Role::kBias),
                                 {own + "out_proj", &out_}});
}

Tensor ShortConvolution::forward(const Branch& branch) const {
  const Tensors parts = branch.project({&in_, 1})[0].chunk(3, 1);
  Tensor mixed = convolve(branch.pass, parts[0].mul(parts[2]), filter_);
  if (bias_.defined()) mixed = mixed.add(bias_);
  return branch.add_projected(parts[1].mul(mixed), out_);
}

int64_t ShortConvolution::kept_values(const LayerSpec& layer, Keeping keeping) {
  return layer.a.hidden_size * (6 + (keeping.inputs ? 1 : 0) + (keeping.dora_outputs ? 4 : 0));
}

int64_t ShortConvolution::state_values(const Architecture& architecture) {
  return (architecture.convolution_taps - 1) * architecture.hidden_size;
}

}  // namespace hone::model
