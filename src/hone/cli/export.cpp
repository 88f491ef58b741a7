#include "hone/base/log.h"
#include "hone/base/machine.h"
#include "hone/cli/commands.h"
#include "hone/hub/runs.h"
#include "hone/model/load.h"
#include "hone/model/lora.h"

namespace hone::cli {

void hone_export(const ExportArguments& arguments) {
  const fs::path folder = arguments.folder;
  if (fs::exists(folder) && !(fs::is_directory(folder) && fs::is_empty(folder))) {
    throw InputError("{}: this exists and is not an empty folder; name a new one",
                     arguments.folder);
  }
  ops::start_runtime(usable_cores());
  model::Model model = model::load(arguments.run);
  std::optional<text::Tokenizer> tokenizer;
  if (const auto found = hub::find_tokenizer(arguments.run))
    tokenizer = text::Tokenizer::load(*found);
  if (arguments.merge && model.lora) model::merge_adapters(model);

  StagedFolder staged(folder);
  model::save(model, tokenizer ? &*tokenizer : nullptr, staged.path());
  staged.commit();
  log::info("saved {} as {}", model.lora ? "a PEFT adapter" : "a whole model", arguments.folder);
}

}  // namespace hone::cli
