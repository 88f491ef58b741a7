#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/tasks/tasks.h"
#include "hone/train/device.h"
#include "hone/train/trainer.h"

namespace hone::cli {

void hone_train(const ConfigArguments& arguments) {
  const config::Loaded loaded =
      config::load_all(arguments.file, arguments.overrides, train::find_hardware);
  loaded.log_notes();
  for (const config::Config& run : loaded.runs) train::Trainer(run, tasks::make_task).fit();
}

}  // namespace hone::cli
