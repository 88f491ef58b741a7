#include "hone/model/weights.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/kernels/cpu/threads.h"
#include "hone/model/safetensors.h"
#include "hone/ops/views.h"

namespace hone::model {
namespace {

Tensor random_weight(const WeightRequest& request, Random random) {
  Tensor weight = ops::new_floats(request.shape);
  if (request.role == Role::kNorm) return weight.fill_(1);
  if (request.role == Role::kBias) return weight.zero_();
  float* values = ops::floats_of(weight);
  kernels::cpu::parallel_ranges(weight.numel(), 64, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      values[i] = static_cast<float>(request.deviation * random.normal(i));
    }
  });
  return weight;
}

// Old checkpoints hold masks and tables that are computed, not learned.
bool is_buffer(const std::string& name) {
  return name.ends_with(".attn.bias") || name.ends_with(".masked_bias") ||
         name.ends_with(".inv_freq");
}

// Settles whether the head is tied as transformers does: by the tensors, where they disagree with
// the config.
void settle_head(Architecture& architecture, NamedTensors& tensors) {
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

Decoder shapes_only(Architecture architecture) {
  return {std::move(architecture), [](const WeightRequest& request) {
            return at::empty(request.shape, at::TensorOptions(at::kMeta).dtype(at::kFloat));
          }};
}

Decoder random_decoder(Architecture architecture, Random random) {
  return {std::move(architecture), [&](const WeightRequest& request) {
            return random_weight(request, random.fork(request.name));
          }};
}

Decoder stored_decoder(Architecture architecture, NamedTensors tensors, const std::string& origin) {
  const ModuleNames& names = architecture.names;
  if (tensors.contains(names.tokens + ".weight")) {
    NamedTensors prefixed;
    for (auto& [name, tensor] : tensors) {
      prefixed[name.starts_with(names.head) ? name : names.body + name] = std::move(tensor);
    }
    tensors = std::move(prefixed);
  }
  settle_head(architecture, tensors);
  Decoder decoder(std::move(architecture), [&](const WeightRequest& request) {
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
  std::erase_if(tensors, [](const auto& entry) { return is_buffer(entry.first); });
  if (!tensors.empty()) {
    log::warn("{}: {} tensors are no part of the model that config.json describes, such as {}",
              origin, tensors.size(), tensors.begin()->first);
  }
  return decoder;
}

NamedTensors read_model_tensors(const fs::path& folder) {
  const fs::path index_path = folder / "model.safetensors.index.json";
  if (fs::exists(folder / "model.safetensors"))
    return read_safetensors(folder / "model.safetensors");
  if (!fs::exists(index_path)) {
    throw InputError("{}: no model.safetensors; save the model with transformers' save_pretrained",
                     folder.string());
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

}  // namespace hone::model
