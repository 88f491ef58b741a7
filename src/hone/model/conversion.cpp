#include "hone/model/conversion.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros.h>

#include "hone/model/expert_stacks.h"
#include "hone/model/families/equivalents.h"
#include "hone/model/families/own_family.h"
#include "hone/model/weights.h"

namespace hone::model {
namespace {

using Make = std::function<Tensor()>;
using Edit = std::function<Tensor(const Tensor&)>;

constexpr std::array kEndings = {".weight", ".bias"};

// For each row of a head of queries or keys in `to`, its place in `from`.
Tensor rotation_order(const Architecture& from, const Architecture& to) {
  Tensor order = at::arange(from.head_size, at::kLong);
  if (from.ropes.empty() || from.rotates_neighbours == to.rotates_neighbours) return order;
  const int64_t pairs = std::ssize(from.ropes[0].frequencies);
  const Tensor turned =
      order.slice(0, 0, 2 * pairs).view({from.rotates_neighbours ? pairs : 2, -1});
  return at::cat({turned.t().flatten(), order.slice(0, 2 * pairs)});
}

// Gives each weight of `to` from those of `from`. Scales that only one has go into the weights.
class Conversion {
 public:
  Conversion(const Merged& model, const Architecture& to)
      : weights_(model.weights), from_(model.architecture), to_(to) {
    add_ends();
    for (int64_t layer = 0; layer < to.layers; ++layer) add_layer(layer);
  }

  LazyTensors take() {
    LazyTensors all;
    for (const Parameter& parameter : shapes_only(to_).parameters()) {
      const std::vector<int64_t> shape = parameter.value.sizes().vec();
      const auto made = made_.find(parameter.name);
      require(made != made_.end() || parameter.role == Role::kBias, "{} has no source",
              parameter.name);
      all[parameter.name] = {shape, at::kFloat, made != made_.end() ? made->second : [shape] {
                               return at::zeros(shape);
                             }};
    }
    return all;
  }

 private:
  // Null if the model has no such tensor.
  Make stored(const std::string& name) const {
    const auto found = weights_.find(name);
    if (found == weights_.end()) return nullptr;
    return [make = found->second.make] { return make().detach().to(at::kFloat); };
  }

  void add(const std::string& name, const Make& make, const Edit& edit) {
    if (make) made_[name] = [make, edit] { return edit(make()).contiguous(); };
  }

  void add_table(const std::string& own, const std::string& other, double scale) {
    add(other + ".weight", stored(own + ".weight"),
        [scale](const Tensor& x) { return x.mul(scale); });
  }

  // With `order`, it is a norm of each head.
  void add_norm(const std::string& own, const std::string& other, double scale = 1,
                const Tensor& order = {}) {
    const auto scaled = [=](const Tensor& x) {
      return (order.defined() ? x.index_select(0, order) : x).mul(scale);
    };
    // So that nothing is rounded where both add one and the scale is 1.
    const double offset = (from_.norm_adds_one ? scale : 0) - (to_.norm_adds_one ? 1 : 0);
    add(other + ".weight", stored(own + ".weight"),
        [=](const Tensor& x) { return scaled(x).add(offset); });
    add(other + ".bias", stored(own + ".bias"), scaled);
  }

  Edit orientation() const {
    return [turns = to_.transposed_weights](const Tensor& x) { return turns ? x.t() : x; };
  }

  void add_linear(const std::string& own, const std::string& other) {
    for (const char* ending : kEndings) add(other + ending, stored(own + ending), orientation());
  }

  void add_ends() {
    const ModuleNames& own = from_.names;
    const ModuleNames& other = to_.names;
    const double scale = from_.embedding_scale / to_.embedding_scale;
    add_table(own.body + own.tokens, other.body + other.tokens, scale);
    add_table(own.body + own.positions, other.body + other.positions,
              from_.scales_positions ? from_.embedding_scale : 1);
    add_norm(own.body + own.embedding_norm, other.body + other.embedding_norm);
    add_norm(own.body + own.final_norm, other.body + other.final_norm,
             from_.logit_scale / to_.logit_scale / (from_.tied_head ? scale : 1));
    for (const char* ending : kEndings)
      add(other.head + ending, stored(own.head + ending), std::identity());
  }

  // The queries, keys or values, as [heads of keys in `to`, heads in each, head size, ...].
  Make heads_of(const std::string& prefix, size_t part, const char* ending, double scale) const {
    const std::vector<std::string>& names = from_.names.attention_in;
    const Make make = stored(prefix + names[names.size() == 1 ? 0 : part] + ending);
    if (!make) return nullptr;
    const std::vector<int64_t> sizes = {from_.heads, from_.kv_heads, from_.kv_heads};
    return [=, is_fused = names.size() == 1, size = from_.head_size, groups = to_.kv_heads,
            order = rotation_order(from_, to_)] {
      Tensor x = make().unflatten(0, {-1, size});
      if (is_fused) x = x.split_with_sizes(sizes)[part];
      if (part < 2) x = x.index_select(1, order);
      x = part == 0 ? x.mul(scale) : x.repeat_interleave(groups / x.size(0), 0);
      return x.unflatten(0, {groups, -1});
    };
  }

  void add_attention_inputs(const std::string& own, const std::string& other, double scale) {
    const std::vector<std::string>& names = to_.names.attention_in;
    for (const char* ending : kEndings) {
      std::vector<Make> parts(3);
      for (size_t part = 0; part < 3; ++part) parts[part] = heads_of(own, part, ending, scale);
      if (!parts[0]) continue;
      for (size_t i = 0; i < names.size(); ++i) {
        const auto fused = [chosen = names.size() == 1 ? parts : std::vector{parts[i]},
                            interleaves = to_.interleaves_heads] {
          Tensors all;
          for (const Make& part : chosen)
            all.push_back(interleaves ? part() : part().flatten(0, 1).unsqueeze(0));
          return at::cat(all, 1).flatten(0, 2);
        };
        add(other + names[i] + ending, fused, orientation());
      }
    }
  }

  void add_layer(int64_t layer) {
    const ModuleNames& own = from_.names;
    const ModuleNames& other = to_.names;
    const std::string from = own.layer_prefix(layer);
    const std::string to = other.layer_prefix(layer);
    for (const auto norm : {&ModuleNames::attention_norm, &ModuleNames::attention_out_norm,
                            &ModuleNames::mlp_norm, &ModuleNames::mlp_out_norm})
      add_norm(from + own.*norm, to + other.*norm);
    const double scale = from_.attention_scale / to_.attention_scale /
                         (from_.attention_scale_falls_by_layer ? layer + 1 : 1);
    add_attention_inputs(from, to, own.query_norm.empty() ? scale : 1);
    add_norm(from + own.query_norm, to + other.query_norm, scale, rotation_order(from_, to_));
    add_norm(from + own.key_norm, to + other.key_norm, 1, rotation_order(from_, to_));
    for (const auto linear :
         {&ModuleNames::attention_out, &ModuleNames::mlp_out, &ModuleNames::router})
      add_linear(from + own.*linear, to + other.*linear);
    for (size_t i = 0; i < own.mlp_in.size(); ++i)
      add_linear(from + own.mlp_in[i], to + other.mlp_in.at(i));
    for (int64_t expert = 0; expert < to_.experts; ++expert) {
      for (const char* module : {kExpertIn, kExpertOut})
        add_linear(expert_prefix(from_, from, expert) + module,
                   expert_prefix(to_, to, expert) + module);
    }
  }

  const LazyTensors& weights_;
  const Architecture& from_;
  const Architecture& to_;
  std::map<std::string, Make> made_;
};

}  // namespace

Merged as_transformers_model(Merged model) {
  if (model.architecture.model_type != kOwnFamily) return model;
  const std::optional<Architecture> other = find_equivalent(model.architecture);
  if (!other) return model;
  return {*other, Conversion(model, *other).take()};
}

}  // namespace hone::model
