#include "hone/formats/gguf/export.h"

#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/formats/gguf/parts.h"
#include "hone/model/conversion.h"
#include "hone/model/families/own_family.h"

namespace hone::formats::gguf {

void save(const model::Model& model, const text::Tokenizer& tokenizer, const fs::path& folder,
          std::string_view type, const std::string& name) {
  const std::string file = "model.gguf";
  const model::Merged plain = as_transformers_model(merged(model.decoder));
  const std::vector<int32_t> stops = stop_ids(model, &tokenizer);
  Writer writer;
  add_model(writer, plain, file_type(type));
  writer.set_text("general.name", name_for_llama_cpp(name, tokenizer));
  add_tokenizer(writer, tokenizer, plain.architecture.vocab_size, stops);
  writer.write(folder / file);
  if (const std::optional<std::string> recipe = modelfile(file, tokenizer, stops)) {
    File(folder / "Modelfile").write(*recipe);
  } else {
    log::warn("there is no Modelfile, since the chat template cannot be put in Ollama's form");
  }
}

void save_adapter(const model::Model& model, const fs::path& folder, std::string_view type) {
  if (!model.lora) throw InputError("--adapter: the run trained every weight; leave the flag out");
  if (model.stored_adapter || model.decoder.architecture().model_type == model::kOwnFamily)
    throw InputError(
        "--adapter: it fits only its base as hone has it; leave the flag out to export the merged "
        "model");
  if (block_size(file_type(type).type) > 1)
    throw InputError("--type: an adapter is too small to quantise; use f16, bf16 or f32");
  Writer writer;
  add_adapter(writer, model.decoder, file_type(type).type);
  writer.write(folder / "adapter.gguf");
}

}  // namespace hone::formats::gguf
