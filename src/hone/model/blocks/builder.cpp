#include "hone/model/blocks/builder.h"

#include <cmath>

#include "hone/model/lazy_tensor.h"

namespace hone::model {

Tensor Builder::table(const std::string& name, int64_t rows, Role role, int64_t width) const {
  if (width == 0) width = architecture_.hidden_size;
  Matrix kind = role == Role::kHead ? Matrix::kHead : Matrix::kEmbedding;
  if (role == Role::kRouter)
    kind = architecture_.initializers.contains(Matrix::kRouter) ? Matrix::kRouter : Matrix::kMlpIn;
  return matrix({name + ".weight", {rows, width}, role}, kind, width, rows);
}

ops::Norm Builder::norm(const std::string& prefix, const std::string& name, int64_t size) const {
  if (name.empty()) return {};
  const Architecture& a = architecture_;
  const bool has_bias = a.norm == ops::NormKind::kLayer && a.norm_bias;
  return {a.norm, a.norm_eps,
          vector(prefix + name + ".weight", size, Role::kNorm, a.norm_adds_one ? 0 : 1),
          has_bias ? vector(prefix + name + ".bias", size, Role::kBias) : Tensor(),
          a.norm_adds_one};
}

ops::Linear Builder::linear(const std::string& name, Matrix kind, int64_t in, int64_t out,
                            bool has_bias) const {
  const Architecture& a = architecture_;
  const auto shape = a.transposed_weights ? std::vector{in, out} : std::vector{out, in};
  // One matrix for query, key and value starts as the query's would.
  const int64_t fan_out = kind == Matrix::kQuery ? a.heads * a.head_size : out;
  ops::Linear layer{
      {matrix({name + ".weight", shape, Role::kLinear}, kind, in, fan_out), a.transposed_weights},
      has_bias ? vector(name + ".bias", out, Role::kBias) : Tensor()};
  if (quantize_ && quantize_->covers(name)) quantize_layer(layer, *quantize_);
  return layer;
}

Tensor Builder::vector(const std::string& name, int64_t size, Role role, double fill) const {
  return floats({name, {size}, role, 0, fill});
}

Tensor Builder::filter(const std::string& name, int64_t channels) const {
  return floats({name + ".weight",
                 {channels, 1, architecture_.convolution_taps},
                 Role::kFilter,
                 architecture_.init_deviation});
}

Tensor Builder::matrix(WeightRequest request, Matrix kind, int64_t in, int64_t out) const {
  const Architecture& a = architecture_;
  const auto stated = a.initializers.find(kind);
  if (stated == a.initializers.end()) {
    const bool is_smaller =
        a.scales_residual_init && (kind == Matrix::kAttentionOut || kind == Matrix::kMlpOut);
    request.deviation = a.init_deviation * (is_smaller ? 1 / std::sqrt(2 * a.layers) : 1);
    return weights_(request);
  }
  const auto& [distribution, deviation, divisor, cut] = stated->second;
  double width = 1;
  if (divisor == Initializer::Divisor::kRootOfInputs) width = static_cast<double>(in);
  if (divisor == Initializer::Divisor::kRootOfMeanWidth) width = (in + out) / 2.0;
  request.deviation = deviation / std::sqrt(width);
  request.distribution = distribution;
  request.cut = cut;
  return weights_(request);
}

void measure_rows(ops::Linear& layer) {
  if (!layer.adapter || !layer.adapter->magnitude) return;
  ops::Magnitude& magnitude = *layer.adapter->magnitude;
  const ops::Magnitude measured = ops::initial_magnitude(layer.weight);
  magnitude.frozen_squares = measured.frozen_squares;
  if (magnitude.lengths.is_meta() && !measured.lengths.is_meta())
    magnitude.lengths = measured.lengths;
}

void quantize_layer(ops::Linear& layer, const config::Quantize& quantize) {
  const Tensor plain = layer.weight.values;
  layer.weight.set_quantized(ops::QuantizedWeight::of(
      layer.weight.out_by_in(),
      quantize.is_nf4() ? ops::Quantization::kNf4 : ops::Quantization::kInt8, quantize.block_size));
  measure_rows(layer);
  evict(plain);
}

}  // namespace hone::model
