#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/tasks/tasks.h"
#include "hone/train/trainer.h"

namespace hone::cli {

void hone_train(const ConfigArguments& arguments) {
  train::Trainer(config::load(arguments.file, arguments.overrides), tasks::make_task).fit();
}

}  // namespace hone::cli
