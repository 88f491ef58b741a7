#include "hone/formats/initial.h"

#include <fmt/ranges.h>

#include <ranges>

#include "hone/base/log.h"
#include "hone/formats/orbax/orbax.h"
#include "hone/model/adaptation.h"
#include "hone/model/deferred.h"
#include "hone/model/lora.h"
#include "hone/model/lora_modules.h"
#include "hone/model/quantization.h"
#include "hone/model/token_rows.h"
#include "hone/model/weights.h"
#include "hone/text/chat.h"
#include "hone/text/prompting.h"
#include "hone/text/tokenizer_files.h"

namespace hone::formats {
namespace {

model::Architecture typed_architecture(const config::RawJson& typed,
                                       const text::Tokenizer* tokenizer) {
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
  return read_architecture(config, origin, model::UnknownKeys::kRefuse);
}

bool are_adapters(const NamedTensors& tensors) {
  return !tensors.empty() && std::ranges::all_of(std::views::keys(tensors), [](const auto& name) {
    return name.find(".lora_") != std::string::npos;
  });
}

model::Model described_model(const config::Config& config, const text::Tokenizer* tokenizer,
                             Content content) {
  if (config.model.source) return load(*config.model.source, content);
  model::Architecture architecture =
      typed_architecture(config.model.architecture.value(), tokenizer);
  // Weights that will be trained are fp32 whatever the architecture says.
  const at::ScalarType type = config.model.lora ? stated_type(architecture) : at::kFloat;
  if (content == Content::kShapes) return {shapes_only(std::move(architecture), type)};
  const Random random = Random(config.seed).fork("weights");
  return {
      .decoder = content == Content::kDeferred
                     ? deferred_random_decoder(std::move(architecture), random, type)
                     : random_decoder(std::move(architecture), random, type, config.model.quantize),
      .base = {.type = type}};
}

// Where model.weights has only adapters, they go to `adapters`.
model::Model bare_model(const config::Config& config, const text::Tokenizer* tokenizer,
                        Content content, NamedTensors& adapters) {
  // Deferred, so that a matrix which must be expanded is quantised before the next is.
  if (content == Content::kWeights && config.model.quantize && !config.model.starts_at_random())
    content = Content::kDeferred;
  if (!config.model.weights || content == Content::kShapes)
    return described_model(config, tokenizer, content);
  const model::Model shapes = described_model(config, tokenizer, Content::kShapes);
  const std::string& origin = *config.model.weights;
  model::Architecture architecture = shapes.decoder.architecture();
  NamedTensors tensors = orbax::read(origin, architecture);
  if (!are_adapters(tensors)) {
    const bool is_bf16 = std::ranges::all_of(std::views::values(tensors), [](const Tensor& it) {
      return it.scalar_type() == at::kBFloat16;
    });
    architecture.whole_config = nullptr;
    model::Model model = stored_model(std::move(architecture), std::move(tensors), origin, content);
    model.generation_config = shapes.generation_config;
    model.base.type = is_bf16 ? at::kBFloat16 : at::kFloat;
    return model;
  }
  if (!config.model.source || !config.model.lora || shapes.lora) {
    throw InputError(
        "model.weights: {} holds only adapters; name their base in model.source, and give "
        "model.lora the rank, alpha and targets that they were trained with",
        origin);
  }
  adapters = std::move(tensors);
  return described_model(config, tokenizer, content);
}

void restore_adapters(model::Decoder& decoder, NamedTensors adapters, const std::string& origin) {
  const auto refuse = [&](const std::string& name, std::string_view problem) {
    throw InputError("model.lora: {} {} {}; give the rank and targets that it was trained with",
                     origin, problem, name);
  };
  for (const auto& [name, value, role] : decoder.parameters()) {
    if (role != model::Role::kAdapter) continue;
    const auto stored = adapters.extract(name);
    if (!stored) refuse(name, "has no");
    if (stored.mapped().sizes() != value.sizes()) refuse(name, "has another shape for");
    value.copy_(stored.mapped());
  }
  if (!adapters.empty()) refuse(adapters.begin()->first, "also has");
}

// Under LoRA the head is frozen, so a model can hardly learn to end a turn with a token that it
// has never ended one with.
bool cannot_learn_to_stop(model::Model& model, const config::Lora& lora,
                          const text::Tokenizer& tokenizer) {
  if (tokenizer.prompting().form != text::Prompting::Form::kChat) return false;
  const std::optional<int32_t> end = text::end_of_turn_id(tokenizer);
  if (!end || std::ranges::count(stop_ids(model, nullptr), *end) > 0) return false;
  const model::Architecture& architecture = model.decoder.architecture();
  return !is_to_save(architecture, architecture.names.head, lora.modules_to_save) &&
         std::ranges::count(select_modules(model.decoder, lora), architecture.names.head) == 0;
}

// The tokens whose rows in the embedding and the head are made ready for training.
std::vector<int32_t> ids_to_train(model::Model& model, const config::Config& config,
                                  const text::Tokenizer* tokenizer) {
  std::vector<int32_t> ids;
  for (const std::string& token : config.tokenizer.special_tokens) {
    require(tokenizer != nullptr, "special tokens need a tokenizer");
    ids.push_back(tokenizer->id_of(token).value());
  }
  const std::optional<bool> asked = config.tokenizer.train_template_tokens;
  const bool has_template = tokenizer != nullptr && tokenizer->has_chat_template();
  if (asked == true && !has_template) {
    throw InputError(
        "tokenizer.train_template_tokens: there is no chat template; set tokenizer.chat_template, "
        "or remove the key");
  }
  if (!config.model.lora || !has_template || asked == false) return ids;
  if (!asked && !cannot_learn_to_stop(model, *config.model.lora, *tokenizer)) return ids;
  for (const int32_t id : text::turn_marker_ids(*tokenizer)) {
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

void check_quantized_modules(model::Decoder& decoder, const config::Quantize& quantize) {
  const std::vector<model::NamedLinear> layers = decoder.linears();
  for (const std::string& ending : quantize.modules) {
    const auto matches_it = [&](const model::NamedLinear& it) {
      return config::has_ending(it.name, ending);
    };
    if (std::any_of(layers.begin(), layers.end() - 1, matches_it)) continue;
    throw InputError("model.quantize.modules: `{}` matches no layer; they have names like {}",
                     ending, layers[0].name);
  }
}

// Whether the adapters that the model has also train the rows of `ids`.
bool trains_rows(const model::Decoder& decoder, const std::vector<int32_t>& ids,
                 int64_t first_new) {
  const model::Architecture& a = decoder.architecture();
  if (!is_copy(decoder, a.names.body + a.names.tokens + ".weight"))
    return ids == model::trained_ids(decoder.tokens.rows);
  return std::ranges::max(ids) < std::min(first_new, a.vocab_size) &&
         (is_copy(decoder, a.names.head + ".weight") ||
          ids == model::trained_ids(decoder.head.rows));
}

// Whether training can go on with the adapters that the model has.
bool suits(model::Model& model, const config::Model& config, const std::vector<int32_t>& ids,
           const text::Tokenizer* tokenizer) {
  const auto& quantization = model.decoder.quantization.requested;
  return config.lora && has_adapters_of(model, *config.lora) &&
         (!quantization || quantization == config.quantize) &&
         (ids.empty() || trains_rows(model.decoder, ids, tokenizer->first_new_id()));
}

// peft could load none of these.
void refuse_clashes_with_rows(const model::Decoder& decoder, bool was_tied) {
  const model::ModuleNames& names = decoder.architecture().names;
  for (const auto& [name, has_both] :
       {std::pair{names.tokens, decoder.tokens.rows && decoder.tokens.adapter},
        {names.head, decoder.head.rows && decoder.head.projection.adapter}}) {
    if (!has_both) continue;
    throw InputError(
        "model.lora.targets: {} cannot have both an adapter and trained rows for new tokens, such "
        "as tokenizer.special_tokens; take it out of the targets, or move it to modules_to_save",
        name);
  }
  if (was_tied && decoder.tokens.rows && is_copy(decoder, names.head + ".weight")) {
    throw InputError(
        "model.lora.modules_to_save: this model's {} and {} are one table, and new "
        "tokens must be trained in both; list both or neither",
        names.head, names.tokens);
  }
}

void add_score_head(model::Model& model, config::Model& keys, const text::Tokenizer* tokenizer,
                    Content content) {
  std::vector<std::string> labels = {"LABEL_0"};
  if (tokenizer != nullptr && !tokenizer->prompting().labels.empty())
    labels = tokenizer->prompting().labels;
  const std::vector<std::string>& own = model.decoder.architecture().labels;
  if (content == Content::kWeights && !own.empty() && own != labels &&
      own.size() * labels.size() > 1) {
    log::warn(
        "the model's classes are {:.200}, and become {:.200}; a new one starts at zero, and "
        "reward.labels names others",
        fmt::format("{}", fmt::join(own, ", ")), fmt::format("{}", fmt::join(labels, ", ")));
  }
  if (model.lora && own != labels) merge_adapters(model, keys.quantize);
  // transformers scores a batch only if it knows the padding.
  std::optional<int64_t> padding;
  if (tokenizer != nullptr &&
      model.decoder.architecture().config.value("pad_token_id", Json()).is_null()) {
    const text::NamedTexts& named = tokenizer->files().named_tokens;
    padding =
        named.contains("pad_token") ? tokenizer->id_of(named.at("pad_token")) : tokenizer->eos_id();
  }
  model.decoder.make_classifier(labels, padding);
  if (keys.lora) keys.lora->modules_to_save.emplace_back(model::kScoreHead);
}

void refuse_stored_codes(const model::Decoder& decoder) {
  if (!decoder.quantization.stored.empty()) {
    throw InputError(
        "model.source: its weights are stored in 4 bits, and quantised weights cannot be trained; "
        "add `model.lora: {{}}`, or expand them first with hone export");
  }
}

}  // namespace

model::Model initial_model(config::Config config, const text::Tokenizer* tokenizer,
                           Content content) {
  NamedTensors adapters;
  model::Model model = bare_model(config, tokenizer, content, adapters);
  if (config.task == "reward") {
    add_score_head(model, config.model, tokenizer, content);
  } else {
    model::refuse_classifier(model.decoder.architecture(), "model.source");
  }
  const std::optional<config::Lora>& lora = config.model.lora;
  const std::optional<config::Quantize>& quantize = config.model.quantize;
  const std::vector<int32_t> ids = ids_to_train(model, config, tokenizer);
  const bool continues = suits(model, config.model, ids, tokenizer);
  if (model.lora && !continues) {
    if (content != Content::kShapes) {
      const auto& trained_on = model.decoder.quantization.requested;
      log::info("merging the adapter of {} into its base, since the config asks for another{}",
                config.model.source.value(),
                lora && trained_on && trained_on != quantize
                    ? fmt::format(" model.quantize than its {}", trained_on->type)
                    : "");
    }
    merge_adapters(model, quantize);
  }
  if (quantize) check_quantized_modules(model.decoder, *quantize);
  if (quantize && !model.decoder.quantization.requested) quantize_layers(model.decoder, *quantize);
  model::Decoder& decoder = model.decoder;
  if (content == Content::kWeights) materialize(decoder);
  if (continues) {
    configure_adapters(model, *lora);
  } else {
    const bool is_tied = decoder.architecture().tied_head;
    lora ? add_copies(decoder, *lora) : refuse_stored_codes(decoder);
    if (!ids.empty()) prepare_rows(decoder, ids, tokenizer->first_new_id(), lora.has_value());
    if (lora) add_adapters(model, *lora, Random(config.seed).fork("adapters"));
    if (!adapters.empty()) restore_adapters(decoder, std::move(adapters), *config.model.weights);
    refuse_clashes_with_rows(decoder, is_tied);
  }
  refuse_quantized_copies(decoder, "model.lora");
  return model;
}

model::Decoder teacher_of(const config::Distill& keys, Content content) {
  if (!keys.architecture) {
    model::Decoder teacher = load(keys.teacher, content).decoder;
    model::refuse_classifier(teacher.architecture(), "distill.teacher");
    return teacher;
  }
  const std::string origin = "distill.architecture";
  model::Architecture architecture = read_architecture(parse_json(keys.architecture->text, origin),
                                                       origin, model::UnknownKeys::kRefuse);
  if (content == Content::kShapes) return shapes_only(std::move(architecture));
  NamedTensors tensors = orbax::read(keys.teacher, architecture);
  return stored_model(std::move(architecture), std::move(tensors), keys.teacher, content).decoder;
}

void mark_trained(model::Model& model, const config::Model& config) {
  std::vector<model::Parameter> trained = model.decoder.parameters();
  std::erase_if(trained, [](const model::Parameter& p) { return p.role == model::Role::kBuffer; });
  if (model.lora) {
    std::erase_if(trained,
                  [&](const model::Parameter& p) { return !is_adaptation(model.decoder, p); });
  }
  for (const std::string& pattern : config.freeze) {
    if (std::ranges::none_of(
            trained, [&](const model::Parameter& p) { return model::matches(pattern, p.name); })) {
      throw InputError("model.freeze: `{}` matches no trained parameter; they have names like {}",
                       pattern, trained[trained.size() / 2].name);
    }
  }
  for (const std::string& pattern : config.freeze) {
    std::erase_if(trained,
                  [&](const model::Parameter& p) { return model::matches(pattern, p.name); });
  }
  if (trained.empty()) throw InputError("model.freeze: nothing is left to train; remove a pattern");
  for (const model::Parameter& parameter : trained) {
    const Tensor& value = parameter.value;
    const Tensor stored = value.tensor_data();
    value.set_data(value.new_empty(value.sizes(), at::kFloat).copy_(stored));
    model::evict(stored);
    value.requires_grad_();
  }
}

}  // namespace hone::formats
