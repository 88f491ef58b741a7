#include "hone/model/weights.h"

#include <ATen/ops/empty.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <numbers>
#include <set>
#include <utility>

#include "hone/base/error.h"
#include "hone/model/deferred.h"
#include "hone/model/expert_stacks.h"
#include "hone/model/image_encoder.h"
#include "hone/model/lazy_tensor.h"
#include "hone/model/quantization.h"
#include "hone/ops/host_tensors.h"
#include "hone/ops/threads.h"

namespace hone::model {
namespace {

// At a deviation of 1.
double draw(const WeightRequest& request, Random random, int64_t index) {
  using Distribution = Initializer::Distribution;
  if (request.distribution == Distribution::kUniform)
    return std::numbers::sqrt3 * (2 * random.uniform(index) - 1);
  // Qwen3-Next's rates of decay.
  if (request.distribution == Distribution::kLogOfRate)
    return std::log(0.01 + 15.99 * random.uniform(index));
  double value = random.normal(index);
  if (request.distribution == Distribution::kNormal) return value;
  for (uint64_t attempt = 0; std::abs(value) > request.cut; ++attempt)
    value = random.fork(index).normal(attempt);
  return value;
}

Tensor random_weight(const WeightRequest& request, Random random, at::ScalarType type) {
  if (request.deviation == 0 && (request.shape.size() == 1 || request.role == Role::kBias))
    return ops::new_floats(request.shape).fill_(request.fill);
  Tensor weight = at::empty(request.shape, type);
  constexpr int64_t kPiece = 1 << 22;  // A whole table in fp32 could be the run's peak of memory.
  for (const Tensor& piece : weight.view(-1).split(kPiece)) {
    const Tensor drawn = ops::new_floats_like(piece);
    float* values = ops::floats_of(drawn);
    ops::parallel_ranges(piece.numel(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        values[i] = static_cast<float>(request.deviation *
                                       draw(request, random, piece.storage_offset() + i));
      }
    });
    piece.copy_(drawn);
  }
  return weight;
}

// By the rule of transformers' llm_int8_skip_modules. Experts are expanded as they are loaded.
bool is_spared(const Architecture& architecture, const std::string& module) {
  if (stack_of(architecture, module)) return true;
  for (const std::string& name : spellings_of(architecture, module)) {
    for (const std::string& spared : *architecture.spared_by_nf4) {
      if (name.ends_with(spared) || name.starts_with(spared + ".")) return true;
    }
  }
  return false;
}

}  // namespace

at::ScalarType stated_type(const Architecture& architecture) {
  const Json& keys = architecture.config;
  const Json name = keys.value("dtype", keys.value("torch_dtype", Json()));
  if (name == "bfloat16") return at::kBFloat16;
  return name == "float16" ? at::kHalf : at::kFloat;
}

Decoder shapes_only(Architecture architecture, at::ScalarType type) {
  Decoder decoder(std::move(architecture), [type](const WeightRequest& request) {
    return at::empty(request.shape, at::TensorOptions(at::kMeta).dtype(type));
  });
  if (!decoder.architecture().spared_by_nf4) return decoder;
  constexpr int64_t kUsualBlock = 64;  // transformers has no way to ask for another.
  for (const NamedLinear& linear : decoder.linears()) {
    if (linear.layer == &decoder.head.projection || is_spared(decoder.architecture(), linear.name))
      continue;
    const auto codes = ops::QuantizedWeight::of(linear.layer->weight.out_by_in(),
                                                ops::Quantization::kNf4, kUsualBlock);
    set_stored_codes(decoder, linear, codes);
  }
  return decoder;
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
  defer(decoder, std::move(matrices));
  return decoder;
}

}  // namespace hone::model
