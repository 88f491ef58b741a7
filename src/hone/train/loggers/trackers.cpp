#include "hone/base/error.h"
#include "hone/config/dotenv.h"
#include "hone/train/callbacks/options.h"
#include "hone/train/callbacks/python_file.h"
#include "hone/train/loggers/builtin.h"

// Services that track runs. Their own Python clients do the work.
namespace hone::train {
namespace {

constexpr const char* kWandbLogger =
#include "hone/train/loggers/wandb_logger.py.inc"
    ;
constexpr const char* kMlflowLogger =
#include "hone/train/loggers/mlflow_logger.py.inc"
    ;

struct TrackerOptions {
  std::optional<std::string> project;
  std::optional<std::string> run_name;

  void describe(config::Fields& field) {
    field("project", project,
          "The project or experiment; by default the client's variable, or `hone`.")
        .known_as({"experiment", "experiment_name"});
    field("run_name", run_name, "By default that of `output_dir`.");
  }
};

std::unique_ptr<Callback> make_tracker(const config::Plugin& entry, const std::string& key,
                                       const char* source, std::string_view variables) {
  const auto [project, run_name] = read_options<TrackerOptions>(entry, key);
  config::refuse_in_dotenv({variables});
  return make_python_file(
      {.source = source,
       .options = {{"project", project.value_or("")}, {"run_name", run_name.value_or("")}},
       .place = fmt::format("{}: {}", place_of(entry, key), entry.name),
       .is_logger = true});
}

}  // namespace

std::unique_ptr<Callback> make_wandb(const config::Plugin& entry, const std::string& key) {
  return make_tracker(entry, key, kWandbLogger, "WANDB_");
}

std::unique_ptr<Callback> make_mlflow(const config::Plugin& entry, const std::string& key) {
  return make_tracker(entry, key, kMlflowLogger, "MLFLOW_");
}

}  // namespace hone::train
