#include "hone/model/weights.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <numbers>
#include <set>

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/hub/hub.h"
#include "hone/kernels/cpu/threads.h"
#include "hone/model/safetensors.h"
#include "hone/ops/views.h"

namespace hone::model {
namespace {

// At a deviation of 1.
double draw(const WeightRequest& request, Random random, int64_t index) {
  using Distribution = Initializer::Distribution;
  if (request.distribution == Distribution::kUniform)
    return std::numbers::sqrt3 * (2 * random.uniform(index) - 1);
  double value = random.normal(index);
  if (request.distribution == Distribution::kNormal) return value;
  for (uint64_t attempt = 0; std::abs(value) > request.cut; ++attempt)
    value = random.fork(index).normal(attempt);
  return value;
}

Tensor random_weight(const WeightRequest& request, Random random, at::ScalarType type) {
  if (request.shape.size() == 1) return ops::new_floats(request.shape).fill_(request.fill);
  Tensor weight = at::empty(request.shape, type);
  constexpr int64_t kPiece = 1 << 22;  // A whole table in fp32 could be the run's peak of memory.
  for (const Tensor& piece : weight.view(-1).split(kPiece)) {
    const Tensor drawn = ops::new_floats_like(piece);
    float* values = ops::floats_of(drawn);
    kernels::cpu::parallel_ranges(piece.numel(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        values[i] = static_cast<float>(request.deviation *
                                       draw(request, random, piece.storage_offset() + i));
      }
    });
    piece.copy_(drawn);
  }
  return weight;
}

// Of a Gemma 3 that sees images, under the names of transformers 4 or 5.
void keep_text_part(NamedTensors& tensors, const std::string& origin) {
  NamedTensors text;
  for (const auto& [prefix, plain] : {std::pair<std::string, std::string>{"language_model.", ""},
                                      {"model.language_model.", "model."},
                                      {"lm_head.", "lm_head."}}) {
    for (const auto& [name, tensor] : tensors) {
      if (name.starts_with(prefix)) text[plain + name.substr(prefix.size())] = tensor;
    }
  }
  if (!text.contains("model.embed_tokens.weight")) return;
  log::info("{}: using the text model and leaving out the part that sees images", origin);
  tensors = std::move(text);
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

at::ScalarType stated_type(const Architecture& architecture) {
  const Json& keys = architecture.config;
  const Json name = keys.value("dtype", keys.value("torch_dtype", Json()));
  if (name == "bfloat16") return at::kBFloat16;
  return name == "float16" ? at::kHalf : at::kFloat;
}

Decoder shapes_only(Architecture architecture, at::ScalarType type) {
  return {std::move(architecture), [type](const WeightRequest& request) {
            return at::empty(request.shape, at::TensorOptions(at::kMeta).dtype(type));
          }};
}

Decoder random_decoder(Architecture architecture, Random random, at::ScalarType type,
                       const std::optional<config::Quantize>& quantize) {
  const auto make = [&](const WeightRequest& request) {
    return random_weight(request, random.fork(request.name), type);
  };
  return {std::move(architecture), make, quantize};
}

Decoder deferred_random_decoder(Architecture architecture, Random random, at::ScalarType type) {
  return deferred_decoder(std::move(architecture), [=](const WeightRequest& request) {
    return LazyTensor{request.shape, type,
                      [=] { return random_weight(request, random.fork(request.name), type); }};
  });
}

Decoder deferred_decoder(Architecture architecture,
                         const std::function<LazyTensor(const WeightRequest&)>& source) {
  LazyTensors matrices;
  Decoder decoder(std::move(architecture), [&](const WeightRequest& request) {
    if (request.role != Role::kLinear) return source(request).make();
    matrices[request.name] = source(request);
    return at::empty(request.shape, at::kMeta);
  });
  decoder.defer(std::move(matrices));
  return decoder;
}

void defer_stored(Decoder& decoder) {
  LazyTensors matrices;
  for (const auto& [name, value, role] : decoder.parameters()) {
    if (role == Role::kLinear) matrices[name] = LazyTensor::of(value);
  }
  decoder.defer(std::move(matrices));
}

Decoder stored_decoder(Architecture architecture, NamedTensors tensors, const std::string& origin) {
  const ModuleNames& names = architecture.names;
  keep_text_part(tensors, origin);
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

}  // namespace hone::model
