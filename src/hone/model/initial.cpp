#include "hone/model/initial.h"

#include "hone/base/log.h"
#include "hone/model/lora.h"
#include "hone/model/weights.h"

namespace hone::model {
namespace {

Architecture typed_architecture(const config::RawJson& typed, const text::Tokenizer* tokenizer) {
  const std::string origin =
      typed.origin.empty() ? "model.architecture" : typed.origin + ": model.architecture";
  Json config = parse_json(typed.text, origin);
  // Left out, the two ids would take transformers' defaults, which belong to another tokenizer.
  const auto fill = [&](const char* key, std::optional<int32_t> value) {
    if (!config.contains(key)) config[key] = value ? Json(*value) : Json();
  };
  if (tokenizer != nullptr) fill("vocab_size", tokenizer->vocab_size());
  fill("bos_token_id", tokenizer != nullptr ? tokenizer->bos_id() : std::nullopt);
  fill("eos_token_id", tokenizer != nullptr ? tokenizer->eos_id() : std::nullopt);
  return read_architecture(config, origin, UnknownKeys::kRefuse);
}

Model bare_model(const config::Config& config, const text::Tokenizer* tokenizer, Content content) {
  if (config.model.source) return load(*config.model.source, content);
  Architecture architecture = typed_architecture(config.model.architecture.value(), tokenizer);
  if (content == Content::kShapes) return {shapes_only(std::move(architecture))};
  return {random_decoder(std::move(architecture), Random(config.seed).fork("weights"))};
}

bool has_adapters_like(Model& model, const config::Lora& lora) {
  return model.lora && model.lora->rank == lora.rank && model.lora->scale() == lora.scale() &&
         adapted_modules(model.decoder) == select_modules(model.decoder, lora.targets);
}

}  // namespace

Model initial_model(const config::Config& config, const text::Tokenizer* tokenizer,
                    Content content) {
  Model model = bare_model(config, tokenizer, content);
  const std::optional<config::Lora>& lora = config.model.lora;
  if (lora && has_adapters_like(model, *lora)) {
    configure_adapters(model, *lora);
    return model;
  }
  if (model.lora && content == Content::kWeights) {
    log::info("merging the adapter of {} into its base, since model.lora differs from it",
              config.model.source.value());
  }
  if (model.lora) merge_adapters(model);
  if (lora) add_adapters(model, *lora, Random(config.seed).fork("adapters"));
  return model;
}

void mark_trained(Model& model, const config::Model& config) {
  std::vector<Parameter> trained = model.decoder.parameters();
  if (model.lora) {
    std::erase_if(trained, [](const Parameter& p) { return p.role != Role::kAdapter; });
  }
  for (const std::string& pattern : config.freeze) {
    if (std::ranges::none_of(trained,
                             [&](const Parameter& p) { return matches(pattern, p.name); })) {
      throw InputError("model.freeze: `{}` matches no trained parameter; they have names like {}",
                       pattern, trained[trained.size() / 2].name);
    }
  }
  for (const std::string& pattern : config.freeze) {
    std::erase_if(trained, [&](const Parameter& p) { return matches(pattern, p.name); });
  }
  if (trained.empty()) throw InputError("model.freeze: nothing is left to train; remove a pattern");
  for (const Parameter& parameter : trained) {
    const Tensor& value = parameter.value;
    value.set_data(value.new_empty(value.sizes(), at::kFloat).copy_(value));
    value.requires_grad_();
  }
}

}  // namespace hone::model
