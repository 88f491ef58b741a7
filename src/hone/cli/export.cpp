#include "hone/formats/gguf/export.h"

#include <map>

#include "hone/backends/runtime.h"
#include "hone/base/log.h"
#include "hone/base/os/machine.h"
#include "hone/base/strings.h"
#include "hone/cli/commands.h"
#include "hone/data/tokenizers.h"
#include "hone/dialects/load.h"
#include "hone/formats/initial.h"
#include "hone/formats/save.h"
#include "hone/hub/runs.h"
#include "hone/hub/source.h"
#include "hone/model/families/own_family.h"
#include "hone/model/merge.h"
#include "hone/report/model_card.h"

namespace hone::cli {

namespace {

// The last part of a path or an id, or of the run that holds it.
std::string name_of_model(const std::string& source) {
  const fs::path path = fs::exists(source) ? fs::canonical(source) : fs::path(source);
  for (const fs::path& run : {path.parent_path(), path.parent_path().parent_path()}) {
    if (!hub::is_run(path) && hub::is_run(run)) return run.filename().string();
  }
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

// Returns what it saved.
const char* save_gguf(const model::Model& model, const text::Tokenizer* tokenizer,
                      const ExportArguments& arguments, const fs::path& folder) {
  const std::string type = arguments.type.empty() ? "f16" : arguments.type;
  if (arguments.adapter) {
    formats::gguf::save_adapter(model, folder, type);
    return "adapter.gguf";
  }
  if (tokenizer == nullptr) {
    throw InputError("{}: has no tokenizer, which a GGUF file needs; use --format hf",
                     arguments.run);
  }
  formats::gguf::save(model, *tokenizer, folder, type, name_of_model(arguments.run));
  return fs::exists(folder / "Modelfile") ? "model.gguf and a Modelfile" : "model.gguf";
}

// Returns what it saved.
const char* save_as_asked(const model::Model& model, const text::Tokenizer* tokenizer,
                          const ExportArguments& arguments, const fs::path& folder) {
  if (arguments.format == "gguf") return save_gguf(model, tokenizer, arguments, folder);
  if (model.lora && !arguments.merge) {
    if (!arguments.type.empty()) throw InputError("--type: an adapter stays in f32; add --merge");
    if (model.decoder.architecture().model_type == model::kOwnFamily) {
      throw InputError(
          "{}: the adapter fits only its base as hone stores it, which peft cannot load; add "
          "--merge",
          arguments.run);
    }
    formats::save(model, tokenizer, folder);
    return "a PEFT adapter";
  }
  const std::map<std::string, at::ScalarType> types = {
      {"", at::kFloat}, {"f32", at::kFloat}, {"bf16", at::kBFloat16}, {"f16", at::kHalf}};
  if (formats::export_whole(model, tokenizer, folder, types.at(arguments.type)) ==
      model::kOwnFamily)
    log::warn("no family of transformers has this model's blocks, so only hone loads it");
  return "a whole model";
}

// Of a config, that is the model which its run would start from, with any adapter merged in.
std::pair<model::Model, std::optional<text::Tokenizer>> load_model(const std::string& source) {
  const std::string extension = lowercase(fs::path(source).extension().string());
  if ((extension != ".yaml" && extension != ".yml") || fs::is_directory(source))
    return {formats::load(source), data::tokenizer_of(source)};
  const config::Config config = dialects::load(source);
  if (!config.model.weights) {
    throw InputError("{}: has no model.weights to convert; name the run's folder, or the model's",
                     source);
  }
  std::optional<text::Tokenizer> tokenizer = data::configured_tokenizer(config);
  model::Model model =
      formats::initial_model(config, tokenizer ? &*tokenizer : nullptr, formats::Content::kWeights);
  if (model.lora) merge_adapters(model);
  return {std::move(model), std::move(tokenizer)};
}

}  // namespace

void hone_export(const ExportArguments& arguments) {
  const fs::path folder = arguments.folder;
  if (hub::is_address(arguments.folder)) throw InputError("DIR: name a folder on this machine");
  if (arguments.type.starts_with('q') && arguments.format != "gguf")
    throw InputError("--type: {} needs --format gguf", arguments.type);
  if (arguments.adapter && arguments.format != "gguf")
    throw InputError(
        "--adapter: for hf an adapter is what is written anyway; add --format gguf, or leave it "
        "out");
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
    throw InputError("{}: this exists and is not an empty folder; name a new one",
                     arguments.folder);
  }
  backends::start_runtime(usable_cores());
  const auto [model, tokenizer] = load_model(arguments.run);
  if (arguments.format == "gguf")
    model::refuse_classifier(model.decoder.architecture(), "--format gguf");

  StagedFolder staged(folder);
  const char* saved =
      save_as_asked(model, tokenizer ? &*tokenizer : nullptr, arguments, staged.path());
  File(staged.path() / "README.md")
      .write(report::model_card(
          {.source = arguments.run,
           .name = name_of_model(arguments.run),
           .base = model.base.source,
           .format = arguments.format,
           .type = arguments.type,
           .is_adapter =
               arguments.adapter || (model.lora && !arguments.merge && arguments.format == "hf"),
           .is_classifier = !model.decoder.architecture().labels.empty()}));
  staged.commit();
  log::info("saved {} as {}", saved, arguments.folder);
}

}  // namespace hone::cli
