#include "hone/model/blocks/latent_attention.h"

#include <ATen/ops/cat.h>

#include "hone/model/blocks/heads.h"

namespace hone::model {

namespace {

std::string name_of_queries(const LayerSpec& layer) {
  return layer.prefix + (layer.a.latent.queries > 0 ? "self_attn.q_b_proj" : "self_attn.q_proj");
}

int64_t width_of_keys(const Architecture& a) {
  return a.heads * (a.head_size - a.latent.turned + a.latent.value_size);
}

}  // namespace

LatentAttention::LatentAttention(const Builder& make, const LayerSpec& layer) {
  const Architecture& a = layer.a;
  const std::string own = layer.prefix + "self_attn.";
  const auto [queries, keys, turned, value_size] = a.latent;
  if (queries > 0) {
    down_.push_back(
        make.linear(own + "q_a_proj", Matrix::kQuery, a.hidden_size, queries, a.attention_bias));
    query_norm_ = make.norm(own, "q_a_layernorm", queries);
  }
  down_.push_back(make.linear(own + "kv_a_proj_with_mqa", Matrix::kKeyValue, a.hidden_size,
                              keys + turned, a.attention_bias));
  key_norm_ = make.norm(own, "kv_a_layernorm", keys);
  query_norm_.eps = key_norm_.eps = 1e-6;  // transformers does not give them the config's.
  queries_ =
      make.linear(name_of_queries(layer), Matrix::kQuery, queries > 0 ? queries : a.hidden_size,
                  a.heads * a.head_size, /*has_bias=*/false);
  keys_ =
      make.linear(own + "kv_b_proj", Matrix::kKeyValue, keys, width_of_keys(a), /*has_bias=*/false);
  out_ = make.linear(own + "o_proj", Matrix::kAttentionOut, a.heads * value_size, a.hidden_size,
                     a.attention_out_bias);
}

void LatentAttention::list(const LayerSpec& layer, Modules& modules) {
  const Architecture& a = layer.a;
  const std::string own = layer.prefix + "self_attn.";
  if (down_.size() > 1) modules.push_back({own + "q_a_proj", &down_.front()});
  modules.insert(
      modules.end(),
      {{own + "q_a_layernorm", &query_norm_},
       {name_of_queries(layer), &queries_, {Split::Axis::kOutputs, {a.heads * a.head_size}}},
       {own + "kv_a_proj_with_mqa", &down_.back()},
       {own + "kv_a_layernorm", &key_norm_},
       {own + "kv_b_proj", &keys_, {Split::Axis::kOutputs, {width_of_keys(a)}}},
       {own + "o_proj", &out_, {Split::Axis::kInputs, {a.heads * a.latent.value_size}}}});
}

// The turned part goes to the front of each head, where ops::rotate() has it. The values are filled
// up to the keys' size.
Tensor LatentAttention::forward(const Branch& branch) const {
  const ops::Context& context = branch.context();
  const Architecture& a = branch.architecture();
  const LatentSizes& sizes = a.latent;
  const int64_t plain = a.head_size - sizes.turned;
  const auto parts_of_heads = [](const Tensor& x, int64_t first, int64_t second) {
    return x.unflatten(1, {-1, first + second}).split_with_sizes({first, second}, 2);
  };

  const Tensors latents = branch.project(down_);
  const Tensor source =
      latents.size() > 1 ? ops::norm(context, latents[0], query_norm_) : branch.input()();
  const Tensors query = parts_of_heads(ops::linear(context, source, queries_), plain, sizes.turned);
  Tensors latent = latents.back().split_with_sizes({sizes.keys, sizes.turned}, 1);
  const Tensors key =
      parts_of_heads(ops::linear(context, ops::norm(context, latent[0], key_norm_), keys_), plain,
                     sizes.value_size);
  if (out_.shard) latent[1] = ops::copy_to_tp(*out_.shard->group, latent[1].contiguous());

  const int64_t heads = key[0].size(1);
  Tensors inputs = {at::cat({query[1], query[0]}, 2).flatten(1),
                    at::cat({latent[1].unsqueeze(1).expand({-1, heads, -1}), key[0]}, 2).flatten(1),
                    resize_heads(key[1].flatten(1), sizes.value_size, a.head_size)};
  const ops::Rotation& rotation = branch.pass.batch.rotations[0];
  for (int i = 0; a.rotates_neighbours && i < 2; ++i)
    inputs[i] = neighbours_apart(inputs[i], rotation);
  const Tensor out = attend(branch.pass, ops::rotate_projections(context, inputs, rotation),
                            branch.pass.batch.tp_rank * heads);
  return branch.add_projected(resize_heads(out, a.head_size, sizes.value_size), out_);
}

int64_t LatentAttention::kept_values(const LayerSpec& layer, Keeping keeping) {
  const Architecture& a = layer.a;
  const int64_t latents = a.latent.queries + a.latent.keys;
  const int64_t queries = a.heads * a.head_size;
  return 2 * latents + 4 * queries + a.heads * a.latent.value_size +
         (keeping.inputs || a.latent.queries == 0 ? a.hidden_size : 0) +
         (keeping.dora_outputs ? latents + queries + width_of_keys(a) + a.hidden_size : 0);
}

}  // namespace hone::model
