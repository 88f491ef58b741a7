#include "hone/base/error.h"
#include "hone/base/log.h"
#include "hone/cli/commands.h"
#include "hone/cli/comments.h"
#include "hone/config/yaml.h"
#include "hone/dialects/load.h"
#include "hone/launch/accelerators.h"
#include "hone/plan/planner.h"

namespace hone::cli {
namespace {

// run.yaml, or run-2.yaml among several.
fs::path file_for(const fs::path& output, size_t index, size_t count) {
  if (count == 1) return output;
  return output.parent_path() /
         fmt::format("{}-{}{}", output.stem().string(), index + 1, output.extension().string());
}

}  // namespace

void hone_convert(const ConvertArguments& arguments) {
  std::optional<config::Accelerators> on;
  if (arguments.on) on = launch::find_accelerators(*arguments.on);
  const config::Loaded loaded =
      dialects::load_all(arguments.config.file, arguments.config.overrides, plan::hardware_for(on));
  std::string notes;
  for (const std::string& note : loaded.notes) notes += comment(note, "note: ", "  ");

  const size_t count = loaded.written.size();
  const bool prints = arguments.output == "-";
  for (size_t i = 0; !prints && !arguments.force && i < count; ++i) {
    const fs::path file = file_for(arguments.output, i, count);
    if (fs::exists(file))
      throw InputError("{}: exists; name another file with -o, or add --force", file.string());
  }
  for (size_t i = 0; i < count; ++i) {
    const std::string text = notes + config::block_yaml(loaded.written[i]);
    if (prints) {
      fmt::print("{}{}", i > 0 ? "---\n" : "", text);
    } else {
      const fs::path file = file_for(arguments.output, i, count);
      write_file_atomically(file, text);
      log::info("wrote {}", file.string());
    }
  }
}

}  // namespace hone::cli
