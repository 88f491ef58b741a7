#include "hone/cli/commands.h"
#include "hone/config/load.h"
#include "hone/dialects/load.h"
#include "hone/plan/hosts.h"
#include "hone/tasks/tasks.h"
#include "hone/train/callbacks/builtin.h"
#include "hone/train/trainer.h"

namespace hone::cli {

void hone_train(const TrainArguments& arguments) {
  const config::Loaded loaded =
      dialects::load_all(arguments.config.file, arguments.config.overrides, plan::find_hardware);
  loaded.log_notes();
  for (const config::Config& run : loaded.runs) {
    train::Trainer trainer(run, tasks::make_task);
    if (arguments.profile &&
        std::ranges::count(run.callbacks, "profile", &config::Plugin::name) == 0)
      trainer.add_callback("profile", train::make_profile({"profile"}, "--profile"));
    trainer.fit();
  }
}

}  // namespace hone::cli
