#include "hone/tasks/tasks.h"

#include "hone/base/error.h"
#include "hone/tasks/next_token.h"

namespace hone::tasks {

std::unique_ptr<train::Task> make_task(const train::TaskSetup& setup) {
  const std::string& name = setup.config.task;
  if (name == "sft" || name == "pretrain") return std::make_unique<NextToken>(setup);
  throw InputError("task: `{}` is not supported; use sft or pretrain", name);
}

}  // namespace hone::tasks
