#pragma once

#include <string>
#include <vector>

#include "hone/model/architecture.h"

// Of a model that also sees images or hears sound, hone runs the text part, under the names that a
// text model has. transformers has that part under `model.language_model.` in memory, and so in
// peft's adapters. Older models have it under `language_model.` in files. All the rest counts as
// the encoder.
namespace hone::model {

// hone's name for a tensor or module of the text part, from either spelling. Others stay.
std::string text_name(const std::string& name);

// From hone's names. Each is that name again unless the model sees images.
std::string name_in_files(const Architecture& architecture, const std::string& name);
std::string name_in_memory(const Architecture& architecture, const std::string& name);
// In the model that AutoModelForCausalLM makes, where it makes one.
std::string name_in_peft(const Architecture& architecture, const std::string& name);
std::vector<std::string> spellings_of(const Architecture& architecture, const std::string& name);

// For a name of the whole model's, or one of hone's.
bool is_of_image_encoder(const Architecture& architecture, const std::string& name);
// The same for every spelling of one of the encoder's names.
std::string encoder_key(std::string name);

// The config.json of the whole model, with what has changed in its text part.
Json config_in_files(const Architecture& architecture);

}  // namespace hone::model
