#include "hone/formats/stored_weights.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/formats/bitsandbytes.h"
#include "hone/formats/safetensors.h"
#include "hone/formats/stored_codes.h"
#include "hone/formats/stored_names.h"
#include "hone/hub/hub.h"
#include "hone/model/deferred.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/quantization.h"
#include "hone/model/weights.h"

namespace hone::formats {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

void refuse_strays(const model::LazyTensors& strays, const std::string& origin) {
  if (strays.empty()) return;
  throw InputError(
      "{}: no part of the model that config.json describes reads {} ({} such in all); correct "
      "config.json, or if the model needs none of them, load it in transformers and save it again",
      origin, strays.begin()->first, strays.size());
}

using PackedMatrices = std::map<std::string, bitsandbytes::PackedMatrix>;

// Every stored matrix as a plain one. With `kept`, the layers' matrices in NF4 go there as they
// are, and leave only their shapes.
model::LazyTensors unpack(const model::Architecture& architecture, NamedTensors tensors,
                          const std::string& origin, PackedMatrices* kept = nullptr) {
  PackedMatrices all_packed = bitsandbytes::take_packed(tensors, origin);
  model::LazyTensors plain = expand_codes(architecture, std::move(tensors), origin);
  const model::ModuleNames& names = architecture.names;
  for (auto& [name, packed] : all_packed) {
    const bool is_of_layer = kept != nullptr && name.starts_with(names.body + names.layer + ".");
    const bool is_transposed = is_of_layer && architecture.transposed_weights;
    const Tensor shape = packed.scales.new_zeros({}).expand({packed.rows, packed.cols});
    model::LazyTensor& own = plain[name] = model::LazyTensor::of(is_transposed ? shape.t() : shape);
    const bool is_routed = stack_of(architecture, name) ||
                           (architecture.experts > 0 && name.ends_with(names.router + ".weight"));
    if (is_of_layer && packed.is_nf4 && !is_routed) {
      (*kept)[name] = std::move(packed);
      continue;
    }
    own = {own.shape, packed.type, [matrix = packed, is_transposed] {
             return is_transposed ? matrix.expanded().t().contiguous() : matrix.expanded();
           }};
  }
  return plain;
}

// Only the names count. Empty if the folder does not tell.
NamedTensors stored_names(const fs::path& folder) {
  try {
    if (fs::exists(folder / kSingleFile)) return read_safetensors(folder / kSingleFile);
  } catch (const InputError&) {
    return {};  // Such as a pointer of Git LFS. It is reported when the weights are needed.
  }
  NamedTensors names;
  if (!fs::exists(folder / kIndexFile)) return names;
  const Json weight_map = read_json_object(folder / kIndexFile)["weight_map"];
  for (const auto& entry : weight_map.items()) names.try_emplace(entry.key());
  return names;
}

// Settles whether the head is tied as transformers does: by the tensors, where they disagree with
// the config.
void settle_head(model::Architecture& architecture, model::LazyTensors& tensors) {
  const std::string head = architecture.names.head + ".weight";
  const std::string tokens = architecture.names.body + architecture.names.tokens + ".weight";
  if (!architecture.tied_head || !tensors.contains(head)) return;
  const model::LazyTensor& table = tensors.try_emplace(tokens, tensors.at(head)).first->second;
  if (table.type == tensors.at(head).type && table.make().equal(tensors.at(head).make())) {
    tensors.erase(head);
  } else {
    architecture.tied_head = false;
    architecture.config["tie_word_embeddings"] = false;
  }
}

model::LazyTensor take_weight(model::LazyTensors& tensors, const model::WeightRequest& request,
                              const std::string& origin) {
  const auto entry = tensors.extract(request.name);
  if (entry.empty()) {
    throw InputError("{}: the weights lack {}; check that they belong to this config.json", origin,
                     request.name);
  }
  const model::LazyTensor& tensor = entry.mapped();
  if (tensor.shape != request.shape) {
    throw InputError("{}: {} has the shape {}, but config.json implies {}; make the two agree",
                     origin, request.name, tensor.shape, request.shape);
  }
  if (!at::isFloatingType(tensor.type)) {
    throw InputError("{}: {} holds integers; use weights that are not quantised", origin,
                     request.name);
  }
  return tensor.type == at::kDouble ? model::LazyTensor::of(tensor.make().to(at::kFloat)) : tensor;
}

}  // namespace

model::Decoder stored_shapes(model::Architecture architecture, const fs::path& folder,
                             const std::string& origin) {
  NamedTensors names = stored_names(folder);
  rename_for_decoder(architecture, names);
  model::LazyTensors strays;
  for (const auto& [name, tensor] : names) {
    if (!bitsandbytes::is_state(name)) strays.try_emplace(expanded_name(name));
  }
  strays.erase("");
  strays.erase(architecture.names.head + ".weight");
  split_experts(architecture, strays, origin);
  const at::ScalarType type = stated_type(architecture);
  model::Decoder decoder = shapes_only(std::move(architecture), type);
  for (const model::Parameter& parameter : decoder.parameters()) strays.erase(parameter.name);
  refuse_strays(strays, origin);
  return decoder;
}

void defer_stored(model::Decoder& decoder) {
  if (is_deferred(decoder)) return;
  model::LazyTensors matrices;
  for (const auto& [name, value, role] : decoder.parameters()) {
    if (role == model::Role::kLinear) matrices[name] = model::LazyTensor::of(value);
  }
  defer(decoder, std::move(matrices));
}

model::Decoder stored_decoder(model::Architecture architecture, NamedTensors tensors,
                              const std::string& origin) {
  NamedTensors encoder = rename_for_decoder(architecture, tensors);
  PackedMatrices in_nf4;
  model::LazyTensors weights = unpack(architecture, std::move(tensors), origin, &in_nf4);
  split_experts(architecture, weights, origin);
  settle_head(architecture, weights);

  model::LazyTensors matrices;
  model::Decoder decoder(std::move(architecture), [&](const model::WeightRequest& request) {
    const model::LazyTensor weight = take_weight(weights, request, origin);
    if (request.role != model::Role::kLinear) return weight.make();
    matrices[request.name] = weight;
    return weight.is_made ? weight.make()
                          : at::empty(weight.shape, at::device(at::kMeta).dtype(weight.type));
  });
  refuse_strays(weights, origin);
  for (const model::NamedLinear& linear : decoder.linears()) {
    const auto packed = in_nf4.find(linear.name + ".weight");
    if (packed != in_nf4.end()) set_stored_codes(decoder, linear, packed->second.parts());
  }
  if (!std::ranges::all_of(matrices | std::views::values, &model::LazyTensor::is_made))
    defer(decoder, std::move(matrices));
  decoder.image_encoder = unpack(decoder.architecture(), std::move(encoder), origin);
  return decoder;
}

NamedTensors read_model_tensors(const fs::path& folder) {
  const fs::path index_path = folder / kIndexFile;
  if (fs::exists(folder / kSingleFile)) return read_safetensors(folder / kSingleFile);
  if (!fs::exists(index_path)) {
    const bool pickled = std::ranges::any_of(fs::directory_iterator(folder), [](const auto& entry) {
      return hub::is_pickle(entry.path().string());
    });
    throw InputError(
        "{}: {}; load the model in transformers and call save_pretrained, which writes safetensors",
        folder.string(),
        pickled ? "has only pickled weights, which can run code and are never read"
                : "no model.safetensors");
  }
  const Json weight_map = read_json_object(index_path)["weight_map"];
  std::set<std::string> shards;
  for (const Json& shard : weight_map) {
    if (!shard.is_string() || fs::path(shard.get<std::string>()).has_parent_path()) {
      throw InputError("{}: {} is not the name of a file beside it; save the model again",
                       index_path.string(), dump_json(shard));
    }
    shards.insert(shard.get<std::string>());
  }
  NamedTensors tensors;
  for (const std::string& shard : shards) tensors.merge(read_safetensors(folder / shard));
  return tensors;
}

}  // namespace hone::formats
