#include "hone/formats/gguf/export.h"

#include "hone/base/log.h"
#include "hone/formats/gguf/parts.h"
#include "hone/model/conversion.h"

namespace hone::formats::gguf {

void save(const model::Model& model, const text::Tokenizer& tokenizer, const fs::path& folder,
          Type type, const std::string& name) {
  const std::string file = "model.gguf";
  const model::Merged plain = as_transformers_model(merged(model.decoder));
  const std::vector<int32_t> stops = stop_ids(model, &tokenizer);
  Writer writer;
  add_model(writer, plain, type);
  writer.set_text("general.name", name_for_llama_cpp(name, tokenizer));
  add_tokenizer(writer, tokenizer, plain.architecture.vocab_size, stops);
  writer.write(folder / file);
  if (const std::optional<std::string> recipe = modelfile(file, tokenizer, stops)) {
    File(folder / "Modelfile").write(*recipe);
  } else {
    log::warn("there is no Modelfile, since the chat template cannot be put in Ollama's form");
  }
}

}  // namespace hone::formats::gguf
