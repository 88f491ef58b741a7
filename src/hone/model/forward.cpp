#include <algorithm>
#include <memory>

#include "hone/base/error.h"
#include "hone/model/decoder.h"
#include "hone/ops/attention.h"
#include "hone/ops/autograd.h"
#include "hone/ops/views.h"

namespace hone::model {

// One batch on its way through the layers. A recomputed layer keeps it until the backward pass.
class Decoder::Pass {
 public:
  Pass(const Decoder& decoder, ops::Context context, const data::Batch& batch,
       ForwardOptions options)
      : decoder_(decoder),
        architecture_(decoder.architecture_),
        context_(std::move(context)),
        segments_(batch.segments),
        options_(std::move(options)) {
    if (!architecture_.rope_frequencies.empty()) {
      rotation_ = ops::Rotation::at(batch.positions, architecture_.rope_frequencies);
    }
  }

  Tensor embed(const data::Batch& batch) const {
    Tensor x = ops::embed(context_, decoder_.tokens_, batch.tokens);
    if (x.requires_grad() && std::ranges::count(batch.tokens, architecture_.padding_id) > 0) {
      const Tensor is_token = ops::index_tensor(batch.tokens).ne(architecture_.padding_id);
      x = x.where(is_token.unsqueeze(1), x.detach());
    }
    if (decoder_.positions_.defined()) {
      x = x.add(ops::embed(context_, decoder_.positions_, batch.positions));
    }
    return ops::dropout(context_, x, options_.dropout, 0);
  }

  Tensor layer(int64_t index, const Tensor& input) const {
    const Layer& layer = decoder_.layers_[index];
    const Tensor attended = attend(index, ops::norm(context_, input, layer.attention_norm));
    const Tensor x = add_branch(input, attended, layer.attention_out, 2 * index + 1);
    const Tensors wide =
        ops::linear(context_, ops::norm(context_, x, layer.mlp_norm), layer.mlp_in);
    const Tensor activated = ops::activate(context_, architecture_.activation, wide[0],
                                           wide.size() > 1 ? wide[1] : Tensor());
    return add_branch(x, activated, layer.mlp_out, 2 * index + 2);
  }

 private:
  Tensor attend(int64_t index, const Tensor& x) const {
    const Architecture& a = architecture_;
    Tensors projected = ops::linear(context_, x, decoder_.layers_[index].attention_in);
    if (projected.size() == 1) {
      const int64_t keys = a.kv_heads * a.head_size;
      projected = projected[0].split_with_sizes({a.heads * a.head_size, keys, keys}, 1);
    }
    const Tensor query = rotated(projected[0]);
    Tensors seen = {rotated(projected[1]), projected[2]};
    if (options_.remember) seen = options_.remember(index, seen[0], seen[1]);
    const double scale = a.attention_scale / (a.attention_scale_falls_by_layer ? index + 1 : 1);
    return ops::attention(context_, query, seen[0], seen[1], segments_, {a.head_size, scale});
  }

  Tensor rotated(const Tensor& x) const {
    return rotation_.cos.defined() ? ops::rotate(context_, x, rotation_) : x;
  }

  Tensor add_branch(const Tensor& residual, const Tensor& x, const ops::Linear& projection,
                    uint64_t site) const {
    if (!context_.drops(options_.dropout)) return ops::linear(context_, x, projection, residual);
    const Tensor branch = ops::linear(context_, x, projection);
    return ops::dropout(context_, branch, options_.dropout, site).add(residual);
  }

  const Decoder& decoder_;
  const Architecture& architecture_;
  ops::Context context_;
  std::vector<data::Segment> segments_;
  ForwardOptions options_;
  ops::Rotation rotation_;
};

Tensor Decoder::forward(const ops::Context& context, const data::Batch& batch,
                        const ForwardOptions& options) const {
  require(batch.size() > 0 && batch.positions.size() == batch.tokens.size(),
          "a batch of {} tokens has {} positions", batch.size(), batch.positions.size());
  const auto pass = std::make_shared<const Pass>(*this, context, batch, options);
  Tensor x = pass->embed(batch);
  for (int64_t index = 0; index < architecture_.layers; ++index) {
    const auto layer = [pass, index](const Tensor& input) { return pass->layer(index, input); };
    x = index < options.recomputed_layers ? ops::recompute(layer, x, layers_[index].parameters())
                                          : layer(x);
  }
  const bool all_in_order =
      std::ssize(batch.scored) == batch.size() &&
      std::ranges::adjacent_find(batch.scored, std::greater_equal()) == batch.scored.end();
  if (!all_in_order) x = x.index_select(0, ops::index_tensor(batch.scored));
  return ops::norm(context, x, final_norm_);
}

}  // namespace hone::model
