#include "hone/formats/stored_weights.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numbers>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/formats/bitsandbytes.h"
#include "hone/formats/safetensors.h"
#include "hone/hub/hub.h"
#include "hone/model/deferred.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"
#include "hone/model/quantization.h"
#include "hone/model/weights.h"

namespace hone::formats {
namespace {

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";

// Old checkpoints hold masks and tables that are computed, not learned.
bool is_buffer(const std::string& name) {
  constexpr std::array kEndings = {".attn.bias",  ".masked_bias", "inv_freq",     ".cos_cached",
                                   ".sin_cached", "position_ids", ".embed_scale", "._extra_state"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

// Gives the tensors the decoder's names, and returns those of an image encoder apart.
NamedTensors rename_for_decoder(const model::Architecture& architecture, NamedTensors& tensors,
                                const std::string& origin) {
  const model::ModuleNames& names = architecture.names;
  const bool is_bare_body = tensors.contains(names.tokens + ".weight");
  NamedTensors encoder;
  for (auto& [name, tensor] : std::exchange(tensors, {})) {
    if (is_buffer(name)) continue;
    if (!architecture.whole_config.is_null() && model::is_of_image_encoder(name)) {
      encoder[name.substr(name.starts_with(names.body) ? names.body.size() : 0)] =
          std::move(tensor);
    } else {
      const bool lacks_body = is_bare_body && !name.starts_with(names.head);
      tensors[lacks_body ? names.body + name : model::text_name(name)] = std::move(tensor);
    }
  }
  unstack_experts(architecture, tensors, origin);
  return encoder;
}

void refuse_strays(const NamedTensors& strays, const std::string& origin) {
  if (strays.empty()) return;
  throw InputError(
      "{}: no part of the model that config.json describes reads {} ({} such in all); correct "
      "config.json, or if the model needs none of them, load it in transformers and save it again",
      origin, strays.begin()->first, strays.size());
}

model::LazyTensors lazy_encoder(NamedTensors tensors, const std::string& origin) {
  model::LazyTensors lazy;
  for (const auto& [name, packed] : bitsandbytes::take_packed(tensors, origin)) {
    lazy[name] = {
        {packed.rows, packed.cols}, packed.type, [matrix = packed] { return matrix.expanded(); }};
  }
  for (const auto& [name, tensor] : tensors) lazy[name] = model::LazyTensor::of(tensor);
  return lazy;
}

// The layers' matrices in NF4 stay so: they are returned, and leave only their shapes in `tensors`.
// Any other packed matrix is expanded there.
std::map<std::string, bitsandbytes::PackedMatrix> unpack(const model::Architecture& architecture,
                                                         NamedTensors& tensors,
                                                         const std::string& origin) {
  std::map<std::string, bitsandbytes::PackedMatrix> kept;
  for (auto& [name, packed] : bitsandbytes::take_packed(tensors, origin)) {
    const bool is_of_layer =
        name.starts_with(architecture.names.body + architecture.names.layer + ".");
    const bool stays = is_of_layer && packed.is_nf4;
    Tensor matrix =
        stays ? packed.scales.new_zeros({}).expand({packed.rows, packed.cols}) : packed.expanded();
    if (is_of_layer && architecture.transposed_weights) matrix = matrix.t();
    tensors[name] = stays ? matrix : matrix.contiguous();
    if (stays) kept[name] = std::move(packed);
  }
  return kept;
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
void settle_head(model::Architecture& architecture, NamedTensors& tensors) {
  const std::string head = architecture.names.head + ".weight";
  const std::string tokens = architecture.names.body + architecture.names.tokens + ".weight";
  if (!architecture.tied_head || !tensors.contains(head)) return;
  const Tensor& table = tensors.try_emplace(tokens, tensors.at(head)).first->second;
  if (table.scalar_type() == tensors.at(head).scalar_type() && table.equal(tensors.at(head))) {
    tensors.erase(head);
  } else {
    architecture.tied_head = false;
    architecture.config["tie_word_embeddings"] = false;
  }
}

}  // namespace

model::Decoder stored_shapes(model::Architecture architecture, const fs::path& folder,
                             const std::string& origin) {
  NamedTensors strays = stored_names(folder);
  rename_for_decoder(architecture, strays, origin);
  strays.erase(architecture.names.head + ".weight");
  std::erase_if(strays, [](const auto& entry) { return bitsandbytes::is_state(entry.first); });
  const at::ScalarType type = stated_type(architecture);
  model::Decoder decoder = shapes_only(std::move(architecture), type);
  for (const model::Parameter& parameter : decoder.parameters()) strays.erase(parameter.name);
  refuse_strays(strays, origin);
  return decoder;
}

void defer_stored(model::Decoder& decoder) {
  model::LazyTensors matrices;
  for (const auto& [name, value, role] : decoder.parameters()) {
    if (role == model::Role::kLinear) matrices[name] = model::LazyTensor::of(value);
  }
  defer(decoder, std::move(matrices));
}

model::Decoder stored_decoder(model::Architecture architecture, NamedTensors tensors,
                              const std::string& origin) {
  NamedTensors encoder = rename_for_decoder(architecture, tensors, origin);
  const auto in_nf4 = unpack(architecture, tensors, origin);
  settle_head(architecture, tensors);
  model::Decoder decoder(std::move(architecture), [&](const model::WeightRequest& request) {
    const auto entry = tensors.extract(request.name);
    if (entry.empty()) {
      throw InputError("{}: the weights lack {}; check that they belong to this config.json",
                       origin, request.name);
    }
    const Tensor& tensor = entry.mapped();
    if (tensor.sizes() != request.shape) {
      throw InputError("{}: {} has the shape {}, but config.json implies {}; make the two agree",
                       origin, request.name, tensor.sizes().vec(), request.shape);
    }
    if (!tensor.is_floating_point()) {
      throw InputError("{}: {} holds integers; use weights that are not quantised", origin,
                       request.name);
    }
    return tensor.scalar_type() == at::kDouble ? tensor.to(at::kFloat) : tensor;
  });
  refuse_strays(tensors, origin);
  for (const model::NamedLinear& linear : decoder.linears()) {
    const auto packed = in_nf4.find(linear.name + ".weight");
    if (packed != in_nf4.end()) set_stored_codes(decoder, linear, packed->second.parts());
  }
  decoder.image_encoder = lazy_encoder(std::move(encoder), origin);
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
