#include "hone/formats/save.h"

#include "hone/formats/peft/peft.h"
#include "hone/formats/safetensors.h"
#include "hone/formats/stored_names.h"
#include "hone/model/conversion.h"
#include "hone/model/image_encoder.h"
#include "hone/model/merge.h"
#include "hone/model/sharding.h"

namespace hone::formats {
namespace {

model::LazyTensors tensors_in_files(const model::Merged& plain) {
  model::LazyTensors all = plain.image_encoder;
  all.merge(as_in_files(plain.architecture, plain.weights));
  return all;
}

void write_model(const model::Merged& plain, const model::Model& model,
                 const text::Tokenizer* tokenizer, const fs::path& folder, at::ScalarType type) {
  write_lazily(folder / "model.safetensors", tensors_in_files(plain), type);

  Json config = config_in_files(plain.architecture);
  config["dtype"] = config["torch_dtype"] = c10::getDtypeNames(type).first;
  write_json(folder / "config.json", config);

  if (tokenizer != nullptr) tokenizer->save(folder);
  if (!plain.architecture.labels.empty()) return;

  Json generation = model.generation_config;
  generation.erase("_from_model_config");  // With it, transformers prefers config.json's ids.
  const std::vector<int32_t> stops = stop_ids(model, tokenizer);
  if (!stops.empty()) generation["eos_token_id"] = stops.size() == 1 ? Json(stops[0]) : Json(stops);
  write_json(folder / "generation_config.json", generation);
}

}  // namespace

void save_whole(const model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder,
                at::ScalarType type) {
  write_model(merged(model.decoder), model, tokenizer, folder, type);
}

std::string export_whole(const model::Model& model, const text::Tokenizer* tokenizer,
                         const fs::path& folder, at::ScalarType type) {
  const model::Merged plain = as_transformers_model(merged(model.decoder));
  write_model(plain, model, tokenizer, folder, type);
  return plain.architecture.model_type;
}

void save(const model::Model& model, const text::Tokenizer* tokenizer, const fs::path& folder) {
  if (const model::Sharding* sharding = model.decoder.sharding.get();
      sharding != nullptr && !sharding->mesh().is_leader()) {
    // Tensors of one type are written in the order of their names.
    for (const auto& [name, tensor] :
         model.lora ? peft::tensors_of(model.decoder) : tensors_in_files(merged(model.decoder)))
      tensor.make();
    return;
  }
  if (!model.lora) {
    // Rounding to the 16 bits of the source would lose much of a short run's change.
    save_whole(model, tokenizer, folder, at::kFloat);
    return;
  }
  peft::save(model, folder);
  if (tokenizer != nullptr) tokenizer->save(folder);
}

}  // namespace hone::formats
