#include "hone/model/image_encoder.h"

#include <algorithm>
#include <array>

#include "hone/model/blocks/layer_inputs.h"
#include "hone/model/expert_stacks.h"

namespace hone::model {
namespace {

constexpr std::string_view kOuterBody = "model.";
constexpr std::string_view kTextInFiles = "language_model.";
constexpr std::string_view kTextInMemory = "model.language_model.";

}  // namespace

std::string text_name(const std::string& name) {
  if (name.starts_with(kTextInFiles)) return name.substr(kTextInFiles.size());
  if (!name.starts_with(kTextInMemory)) return name;
  return std::string(kOuterBody) + name.substr(kTextInMemory.size());
}

std::string name_in_files(const Architecture& architecture, const std::string& name) {
  const bool is_nested =
      !architecture.whole_config.is_null() && architecture.stored.nests_text_model;
  return is_nested ? std::string(kTextInFiles) + name : name_in_memory(architecture, name);
}

std::string name_in_memory(const Architecture& architecture, const std::string& name) {
  if (architecture.whole_config.is_null() || !name.starts_with(kOuterBody)) return name;
  return std::string(kTextInMemory) + name.substr(kOuterBody.size());
}

std::string name_in_peft(const Architecture& architecture, const std::string& name) {
  return architecture.stored.loads_as_text ? name : name_in_memory(architecture, name);
}

std::vector<std::string> spellings_of(const Architecture& architecture, const std::string& name) {
  const std::string own = stack_of(architecture, name).value_or(name);
  if (architecture.whole_config.is_null() || is_of_image_encoder(architecture, own)) return {own};
  return {own, name_in_memory(architecture, own), name_in_files(architecture, own)};
}

bool is_of_image_encoder(const Architecture& architecture, const std::string& name) {
  if (architecture.whole_config.is_null() || text_name(name) != name) return false;
  const ModuleNames& names = architecture.names;
  const auto is_under = [&](const std::string& module) {
    return (name + ".").starts_with(module + ".");
  };
  const std::array<std::string, 6> parts = {names.tokens, names.layer,      names.final_norm,
                                            kLayerTable,  kLayerProjection, kLayerProjectionNorm};
  return !is_under(names.head) && std::ranges::none_of(parts, [&](const std::string& part) {
    return is_under(names.body + part);
  });
}

std::string encoder_key(std::string name) {
  if (name.starts_with(kOuterBody)) name.erase(0, kOuterBody.size());
  constexpr std::string_view kLevel = "vision_model.";  // Which transformers 5 has done away with.
  if (const size_t at = name.find(kLevel); at != std::string::npos) name.erase(at, kLevel.size());
  return name;
}

Json config_in_files(const Architecture& architecture) {
  if (architecture.whole_config.is_null()) return architecture.config;
  Json whole = architecture.whole_config;
  Json& text = whole["text_config"] = architecture.config;
  for (const char* key : {"architectures", "dtype", "torch_dtype"}) text.erase(key);
  whole["tie_word_embeddings"] = architecture.tied_head;
  return whole;
}

}  // namespace hone::model
